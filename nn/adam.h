#pragma once

#include <array>

#include "nn/optimizer.h"

namespace refluent::optim {

struct AdamOptions {
  /// A number, or a float variable of one element.
  Operand lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  /// By default 0 for `Adam`, and 0.01 for `AdamW`.
  std::optional<double> weight_decay = std::nullopt;
  /// Divides by the greatest second moment so far, not by the latest.
  bool amsgrad = false;
  /// Scales the gradients down together, if need be, to this global norm.
  std::optional<double> clip_norm = std::nullopt;
  /// Names the state. By default the class, numbered within the program: "Adam", then "Adam_2".
  std::string name = {};
  /// In a table, which is a parameter whose rows the program picks as `embedding` does, a row whose gradient is all
  /// zeros keeps its weights and its moments. A step then costs the rows that it uses, and not the table.
  bool lazy = false;
};

/// Its slots are "step", "exp_avg", "exp_avg_sq" and, with `amsgrad`, "max_exp_avg_sq".
class Adam : public Optimizer {
 public:
  explicit Adam(const AdamOptions& options = {}) : Adam(options, /*decoupled=*/false) {}

 protected:
  Adam(const AdamOptions& options, bool decoupled);

 private:
  Variable update(const Step& step) const override;

  AdamOptions options_;
  bool decoupled_;
  double weight_decay_;
};

/// Adam whose weight decay shrinks the parameter directly, instead of joining the gradient.
class AdamW : public Adam {
 public:
  explicit AdamW(const AdamOptions& options = {}) : Adam(options, /*decoupled=*/true) {}
};

}  // namespace refluent::optim
