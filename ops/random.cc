#include "ops/random.h"

#include <limits>
#include <numbers>

#include "ops/elementwise.h"
#include "ops/manipulation.h"
#include "ops/narrow.h"
#include "ops/support.h"
#include "program/weak_types.h"

namespace refluent::random {

namespace {

Variable draw(const Program& program, const Sizes& shape, DType dtype) {
  for (const Size& size : shape) {
    if (size.known()) non_negative(size, "a size");
  }
  return emit(program, OpKind::kRandom, {ir::fresh_random_key(program)}, {{"dtype", to_string(dtype)}}, shape);
}

DType float_dtype(const Program& program, std::optional<DType> asked, const Operand& first, const Operand& second) {
  if (asked && !is_float(*asked)) refuse("it draws floats, not " + to_string(*asked) + ". Use random.integers");
  return asked.value_or(float_promotion(program, {first, second}).dtype);
}

/// Broadcasting first refuses an option that would make the result larger than `shape`.
Variable fitted(const Program& program, const Operand& option, const Sizes& shape, DType dtype) {
  if (!option.number) ir::warn_if_narrowed(ir::Access::value(option.variable), dtype);
  const Variable value = cast(program, option, dtype);
  return value.rank() == 0 ? value : broadcast_to(value, shape);
}

bool is_number(const Operand& operand, double value) { return operand.number && to_double(*operand.number) == value; }

}  // namespace

Variable uniform(const Program& program, const Sizes& shape, const UniformOptions& options, Location location) {
  const Site site("random.uniform", location);
  const DType dtype = float_dtype(program, options.dtype, options.low, options.high);
  if (options.low.number && options.high.number && to_double(*options.low.number) > to_double(*options.high.number)) {
    refuse("low cannot exceed high");
  }
  Variable unit = draw(program, shape, ir::widened(dtype));
  if (is_number(options.low, 0) && is_number(options.high, 1) && !is_narrow(dtype)) return unit;
  const Variable low = fitted(program, options.low, shape, dtype);
  const Variable high = fitted(program, options.high, shape, dtype);
  const Variable scaled = cast(low + (unit * (at_least_float32(high) - low)), dtype);
  // Rounding can reach the bound that is left out.
  return where((scaled == high) & (low != high), low, scaled);
}

Variable normal(const Program& program, const Sizes& shape, const NormalOptions& options, Location location) {
  const Site site("random.normal", location);
  const DType given = float_dtype(program, options.dtype, options.mean, options.std);
  const DType dtype = ir::widened(given);
  if (options.std.number && to_double(*options.std.number) < 0) refuse("std cannot be negative");
  // Box and Muller's transform. A draw may be 0 but never 1, so the logarithm is finite.
  const Variable radius = sqrt(-2 * log(1 - draw(program, shape, dtype)));
  Variable result = radius * cos(2 * std::numbers::pi * draw(program, shape, dtype));
  if (!is_number(options.std, 1)) result *= fitted(program, options.std, shape, dtype);
  if (!is_number(options.mean, 0)) result += fitted(program, options.mean, shape, dtype);
  return cast(result, given);
}

Variable integers(const Program& program, const Sizes& shape, const IntegersOptions& options, Location location) {
  const Site site("random.integers", location);
  if (!is_integer(options.dtype)) refuse("it draws integers, not " + to_string(options.dtype));
  if (is_float(result_type({options.low, options.high}))) refuse("low and high must be integers");
  const std::string empty_range = "low must be less than high";
  if (options.low.number && options.high.number && to_size(options.low).known() >= to_size(options.high).known()) {
    refuse(empty_range);
  }
  const Variable low = fitted(program, options.low, shape, DType::kInt64);
  const Variable high = fitted(program, options.high, shape, DType::kInt64);
  Variable span = check(high - low, low < high, empty_range);
  span = check(span, span > 0, "high - low must fit in int64");
  if (options.dtype != DType::kInt64) {
    const auto fits = [&](const Variable& bound) { return cast(cast(bound, options.dtype), DType::kInt64) == bound; };
    span = check(span, fits(low) & fits(high - 1) & (is_unsigned(options.dtype) ? low >= 0 : low < high),
                 "low and high - 1 must fit in " + to_string(options.dtype));
  }
  return cast(low + (draw(program, shape, DType::kInt64) % span), options.dtype);
}

Variable threefry(const Input& key, const Input& counter) {
  const Site site("random.threefry", key.location);
  return emit(OpKind::kThreefry, promoted({key, counter}));
}

}  // namespace refluent::random
