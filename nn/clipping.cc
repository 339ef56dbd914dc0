#include "nn/clipping.h"

#include <numbers>
#include "control_flow/call.h"
#include "nn/arguments.h"
#include "ops/ops.h"
#include "ops/scaling.h"

namespace refluent::nn {
namespace {

using internal::require;

SquaresScale scale_of(const Variables& values) {
  require(!values.empty(), "there are no values.");
  for (const Variable& value : values) internal::require_float("a value", value);
  return SquaresScale(values);
}

Variables sum_of_squares(const Variables& values) {
  Variable total;
  for (const Variable& value : values) {
    const Variable squares = sum(square(widened(value)));
    total = total.valid() ? total + squares : squares;
  }
  return {total};
}

/// In the values' own types, which is several times faster than to widen them again. The cotangent may be out of their
/// range, but its product with the norm is of the size of the results.
Variables sum_of_squares_gradient(const Variables& values, const Variables& outputs, const Variables& gradients) {
  const Variable norm = sqrt(stop_gradient(outputs[0]));
  const Variable unit = clip(where(norm > 0, norm, 1), {.min = 0x1p-120, .max = 0x1p120});
  const Variable inverse = 1 / unit;
  const Variable slope = gradients[0] * 2 * unit;
  Variables results;
  for (const Variable& value : values) {
    const DType dtype = ir::widened(value.dtype());
    results.push_back(cast(value * cast(inverse, dtype) * cast(slope, dtype), value.dtype()));
  }
  return results;
}

/// The norm of the scaled values as float64, which is in range even where the norm itself is not.
Variable scaled_norm(Variables values, const SquaresScale& scale) {
  if (scale.only_widens()) {
    const ir::CallOptions options{.gradient = sum_of_squares_gradient};
    return pow_flat_at_zero(ir::call(values[0].program(), "sum_of_squares", sum_of_squares, values, options)[0], 0.5);
  }
  for (Variable& value : values) value = scale.applied(value);
  return pow_flat_at_zero(sum_of_squares(values)[0], 0.5);
}

Variables clipped(Variables values, const Operand& max_norm) {
  const std::optional<double> number = internal::require_scalar("max_norm", max_norm);
  require(number.value_or(1) > 0, "max_norm is {}, but must be positive.", number.value_or(1));
  const SquaresScale scale = scale_of(values);
  const Variable norm = scaled_norm(values, scale);
  const Variable limit =
      number ? ir::scalar(norm.program(), *number, DType::kFloat64)
             : cast(reshape(check(max_norm.variable, max_norm > 0, "max_norm must be positive."), {}), DType::kFloat64);
  const Variable fits = scale.removed(norm) < limit;

  // limit / norm, or its derivative, may be out of range too. So it is applied as two factors, of which one is a power
  // of two.
  const Variable unit = where(fits, 1, scale.applied(ones_like(limit)));
  const Variable ratio = where(fits, 1, limit / norm);
  const Variable exponent = ceil(log(stop_gradient(ratio * unit)) / std::numbers::ln2);
  const Variable narrow_unit = pow(2, maximum(exponent, -120));
  const Variable narrow_ratio = ratio * unit / narrow_unit;
  for (Variable& value : values) {
    const DType dtype = ir::widened(value.dtype());
    value = dtype == DType::kFloat64
                ? value * unit * ratio
                : cast(value * cast(narrow_ratio, dtype) * cast(narrow_unit, dtype), value.dtype());
  }
  return values;
}

}  // namespace

Variable clip_by_norm(const Input& x, const Operand& max_norm) {
  const ir::Site site("clip_by_norm", x.location);
  internal::require_float("the input", x);
  return clipped({x}, max_norm).front();
}

Variable global_norm(const Variables& values, Location location) {
  const ir::Site site("global_norm", location);
  const SquaresScale scale = scale_of(values);
  return cast(scale.removed(scaled_norm(values, scale)), result_type({values.begin(), values.end()}));
}

Variables clip_by_global_norm(const Variables& values, const Operand& max_norm) {
  const ir::Site site("clip_by_global_norm", max_norm.location);
  return clipped(values, max_norm);
}

}  // namespace refluent::nn
