#pragma once

#include "nn/optimizer.h"

namespace refluent::optim {

struct SGDOptions {
  /// A number, or a float variable of one element.
  Operand lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  /// Scales the gradients down together, if need be, to this global norm.
  std::optional<double> clip_norm = std::nullopt;
  /// Names the state. By default the class, numbered within the program: "SGD", then "SGD_2".
  std::string name = {};
};

/// Stochastic gradient descent. Its slots are "momentum_buffer" if it has momentum, and "step" if that is dampened.
class SGD : public Optimizer {
 public:
  explicit SGD(const SGDOptions& options = {});

 private:
  Variable update(const Step& step) const override;

  SGDOptions options_;
};

}  // namespace refluent::optim
