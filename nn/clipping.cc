#include "nn/clipping.h"

#include "nn/arguments.h"
#include "ops/ops.h"

namespace refluent::nn {
namespace {

using internal::require;

Variable sum_of_squares(const Variables& values) {
  require(!values.empty(), "there are no values.");
  Variable total;
  for (const Variable& value : values) {
    internal::require_float("a value", value);
    const Variable squares = sum(square(value));
    total = total.valid() ? total + squares : squares;
  }
  return total;
}

Variables clipped(Variables values, const Operand& max_norm) {
  const std::optional<double> number = internal::require_scalar("max_norm", max_norm);
  require(number.value_or(1) > 0, "max_norm is {}, but must be positive.", number.value_or(1));
  const Variable norm = sqrt(sum_of_squares(values));
  Operand limit = max_norm;
  if (!number) limit = reshape(check(max_norm.variable, max_norm > 0, "max_norm must be positive."), {});
  const Variable factor = where(norm < limit, 1, limit / norm);
  for (Variable& value : values) value = value * astype(factor, value.dtype());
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
  const Variable squares = sum_of_squares(values);
  return where(squares == 0, 0, sqrt(squares));
}

Variables clip_by_global_norm(const Variables& values, const Operand& max_norm) {
  const ir::Site site("clip_by_global_norm", max_norm.location);
  return clipped(values, max_norm);
}

}  // namespace refluent::nn
