// Elementwise activations. At a kink, each has the slope that PyTorch gives it.
#pragma once

#include "ops/elementwise.h"
#include "program/variable.h"

namespace refluent::nn {

using refluent::relu;
using refluent::sigmoid;
using refluent::tanh;

/// x, held between 0 and 6.
Variable relu6(const Input& x);
/// x where it is positive, and `negative_slope` * x elsewhere.
Variable leaky_relu(const Input& x, double negative_slope = 0.01);
/// `leaky_relu` with learned slopes: one for everything, or one for each channel along axis 1.
Variable prelu(const Input& x, const Variable& weight);

/// x where it is positive, and alpha * (exp(x) - 1) elsewhere.
Variable elu(const Input& x, double alpha = 1);
/// `elu`, with the alpha and the scale that keep a unit normal's mean and variance.
Variable selu(const Input& x);
/// x where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere.
Variable celu(const Input& x, double alpha = 1);

enum class Approximation : uint8_t { kNone, kTanh };

/// x times the standard normal's distribution function at x.
Variable gelu(const Input& x, Approximation approximate = Approximation::kNone);
/// x * sigmoid(x).
Variable silu(const Input& x);
/// x * tanh(softplus(x)).
Variable mish(const Input& x);

struct SoftplusOptions {
  double beta = 1;
  /// Where beta * x is greater, the result is x.
  double threshold = 20;
};

/// log(1 + exp(beta * x)) / beta.
Variable softplus(const Input& x, const SoftplusOptions& options = {});
/// x / (1 + |x|).
Variable softsign(const Input& x);

/// x, held between two bounds, with slope 0 at each.
Variable hardtanh(const Input& x, double min_val = -1, double max_val = 1);
/// x / 6 + 1 / 2, held between 0 and 1.
Variable hardsigmoid(const Input& x);
/// x * hardsigmoid(x).
Variable hardswish(const Input& x);

/// log(sigmoid(x)), which never overflows.
Variable logsigmoid(const Input& x);

/// The first half of x along `axis`, times the sigmoid of the second half.
Variable glu(const Input& x, int64_t axis = -1);

}  // namespace refluent::nn
