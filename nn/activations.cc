// Each side of a `where` is smooth, and so is right at every order wherever the whole is.
#include "nn/activations.h"

#include <numbers>

#include "control_flow/call.h"
#include "nn/arguments.h"
#include "nn/building.h"
#include "ops/manipulation.h"
#include "ops/narrow.h"

namespace refluent::nn {
namespace {

using internal::require;

/// The site of an activation, whose input must be a float.
class Activation {
 public:
  Activation(std::string_view function, const Input& x) : site_(function, x.location) {
    internal::require_float("the input", x);
  }

 private:
  ir::Site site_;
};

Variable scaled(const Variable& x, double factor) { return factor == 1 ? x : x * factor; }

Variable within(const Variable& x, double reach) { return maximum(minimum(x, reach), -reach); }

using Gate = Variable (*)(const Variable& x);
using GateSlope = Variable (*)(const Variable& x, const Variable& gate);

/// x * gate(x), for a gate that rises from 0 to 1 between -`reach` and `reach`, to the last place of float64. Beyond
/// them the product, or its derivative, could be zero times infinity. To clamp a factor in each of the two costs much
/// less than to select and to mask.
Variable gated(const std::string& name, const Variable& x, double reach, Gate gate, GateSlope slope) {
  const auto body = [&](const Variables& arguments) {
    return Variables{maximum(arguments[0], -reach) * gate(arguments[0])};
  };
  const auto gradient = [&](const Variables& arguments, const Variables& /*outputs*/, const Variables& gradients) {
    const Variable open = gate(arguments[0]);
    const Variable near = within(arguments[0], reach);
    return Variables{gradients[0] * (near * slope(near, open) + open)};
  };
  return cast(ir::call(x.program(), name, body, {at_least_float32(x)}, {.gradient = gradient}).front(), x.dtype());
}

Variable sigmoid_slope(const Variable& /*x*/, const Variable& gate) { return gate * (1 - gate); }

// Where exp(-x * x / 2), and exp(-x), have underflowed.
constexpr double kNormalReach = 40;
constexpr double kExponentialReach = 760;

}  // namespace

Variable relu6(const Input& x) {
  const Activation site("relu6", x);
  return hardtanh(x, 0, 6);
}

Variable leaky_relu(const Input& x, double negative_slope) {
  const Activation site("leaky_relu", x);
  return negative_slope == 0 ? relu(x) : where(x > 0, x, x * negative_slope);
}

Variable prelu(const Input& x, const Variable& weight) {
  const Activation site("prelu", x);
  internal::require_rank("the weight", weight, 0, 1, "a scalar or [channels]");
  const bool shared = weight.rank() == 0 || weight.shape()[0] == 1 || x.rank() < 2;
  internal::require_weight("the weight", weight, x, shared ? Shape(weight.rank(), 1) : Shape{x.shape()[1]});
  return where(x > 0, x, x * (shared ? reshape(weight, {}) : along(weight, 1, x.rank())));
}

Variable elu(const Input& x, double alpha) {
  const Activation site("elu", x);
  return where(x > 0, x, scaled(expm1(x), alpha));
}

Variable selu(const Input& x) {
  const Activation site("selu", x);
  constexpr double kAlpha = 1.6732632423543772848;
  constexpr double kScale = 1.0507009873554804934;
  return elu(x, kAlpha) * kScale;
}

Variable celu(const Input& x, double alpha) {
  const Activation site("celu", x);
  require(alpha != 0, "alpha must not be 0.");
  return where(x > 0, x, scaled(expm1(scaled(x, 1 / alpha)), alpha));
}

Variable gelu(const Input& x, Approximation approximate) {
  const Activation site("gelu", x);
  if (approximate == Approximation::kNone) {
    constexpr double kPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
    return gated(
        "gelu", x, kNormalReach, [](const Variable& v) { return erfc(v * (-std::numbers::sqrt2 / 2)) * 0.5; },
        [](const Variable& v, const Variable& /*gate*/) { return exp(square(v) * -0.5) * kPeak; });
  }
  // (1 + tanh(u)) / 2 is sigmoid(2 * u), which takes fewer ops and does not cancel in the tail.
  constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kCubic = 0.044715 * kLinear;
  const auto gate = [](const Variable& v) {
    const Variable near = minimum(maximum(v, -kNormalReach), kNormalReach);
    return sigmoid(near * (square(near) * kCubic + kLinear));
  };
  return gated("gelu_tanh", x, kNormalReach, gate, [](const Variable& v, const Variable& open) {
    return sigmoid_slope(v, open) * (square(v) * (3 * kCubic) + kLinear);
  });
}

Variable silu(const Input& x) {
  const Activation site("silu", x);
  return gated("silu", x, kExponentialReach, [](const Variable& v) { return sigmoid(v); }, sigmoid_slope);
}

Variable mish(const Input& x) {
  const Activation site("mish", x);
  return gated(
      "mish", x, kExponentialReach, [](const Variable& v) { return tanh(softplus(v)); },
      [](const Variable& v, const Variable& gate) { return (1 - square(gate)) * sigmoid(v); });
}

Variable softplus(const Input& x, const SoftplusOptions& options) {
  const Activation site("softplus", x);
  require(options.beta != 0, "beta must not be 0.");
  const Variable steep = scaled(x, options.beta);
  return where(steep > options.threshold, x, logsigmoid(-steep) * (-1 / options.beta));
}

Variable softsign(const Input& x) {
  const Activation site("softsign", x);
  // The quotient's derivatives cancel where it is near 1, and the difference's value where it is near 0.
  const Variable divisor = abs(x) + 1;
  return where(divisor < 2, x / divisor, stop_gradient(sign(x)) * (1 - reciprocal(divisor)));
}

Variable hardtanh(const Input& x, double min_val, double max_val) {
  const Activation site("hardtanh", x);
  require(min_val <= max_val, "min_val is {}, but must be at most max_val, {}.", min_val, max_val);
  return where(x <= min_val, min_val, where(x >= max_val, max_val, x));
}

Variable hardsigmoid(const Input& x) {
  const Activation site("hardsigmoid", x);
  return where(x <= -3, 0, where(x >= 3, 1, (x + 3) * (1.0 / 6)));
}

Variable hardswish(const Input& x) {
  const Activation site("hardswish", x);
  return where(x >= 3, x, where(x <= -3, 0, x * ((x + 3) * (1.0 / 6))));
}

Variable logsigmoid(const Input& x) {
  const Activation site("logsigmoid", x);
  // With abs and minimum, the conventions at their kinks would spoil the derivatives at 0.
  const Variable negative = x < 0;
  return where(negative, x, 0) - log1p(exp(where(negative, x, -x)));
}

Variable glu(const Input& x, int64_t axis) {
  const Activation site("glu", x);
  const Variables halves = split(x, 2, ir::normalize_axis(axis, x.rank()));
  return halves[0] * sigmoid(halves[1]);
}

}  // namespace refluent::nn
