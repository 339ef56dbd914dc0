#include "ops/reduction.h"

#include <algorithm>
#include <bit>

#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/manipulation.h"
#include "ops/scaling.h"
#include "ops/support.h"

namespace refluent {

namespace {

Integers ascending(const Axes& axis, const Variable& x) {
  Integers axes = axis.resolve(x.rank());
  std::ranges::sort(axes);
  return axes;
}

/// `kept`, the reduction of `x` that keeps its axes, without them unless `keepdims`.
Variable shaped(const Variable& kept, const Variable& x, const Axes& axis, bool keepdims) {
  return keepdims ? kept : reshaped(kept, sizes_along(x, other_axes(ascending(axis, x), x.rank())));
}

Variable reduce(OpKind kind, const Variable& x, const Axes& axis, bool keepdims) {
  const Integers axes = ascending(axis, x);
  return axes.empty() ? identity(x) : shaped(emit(kind, {x}, {{"axes", axes}}), x, axis, keepdims);
}

/// `x` in the type that its sums and products have.
Variable accumulated(const Variable& x, std::optional<DType> dtype) {
  const DType whole = is_unsigned(x.dtype()) ? DType::kUInt64 : DType::kInt64;
  return cast(x, numeric(dtype.value_or(is_float(x.dtype()) ? x.dtype() : whole)));
}

Size reduced_count(const Variable& x, const Axes& axis) { return product(sizes_along(x, ascending(axis, x))); }

bool may_be_empty(const Variable& x, const Axes& axis) {
  return std::ranges::any_of(ascending(axis, x), [&](int64_t place) { return x.shape()[place] <= 0; });
}

/// One slice along `axis` that is filled with `value`.
Variable slice_of(const Variable& x, int axis, const Operand& value) {
  Sizes sizes = x.sizes();
  sizes[axis] = 1;
  return broadcast_to(cast(x.program(), value, promotion(x.program(), {x, value})), sizes);
}

Variable cumulative(OpKind kind, const Variable& x, const CumulativeOptions& options, int initial) {
  if (!options.axis && x.rank() > 1) refuse("it needs an axis for " + type_text(x));
  const Variable source = accumulated(x.rank() == 0 ? flattened(x) : x, options.dtype);
  const int axis = ir::normalize_axis(options.axis.value_or(0), source.rank());
  const Variable result = emit(kind, {source}, {{"axis", axis}});
  return options.include_initial ? concat({slice_of(source, axis, initial), result}, axis) : result;
}

/// The variance of `x` times `scale`, as float64, with the axes kept.
Variable scaled_variance(const Variable& x, const SquaresScale& scale, const VarianceOptions& options) {
  const Size count = reduced_count(x, options.axis);
  const auto total = [&](const Variable& terms) { return reduce(OpKind::kSum, terms, options.axis, true); };
  const auto average = [&](const Variable& terms) { return total(terms) / to_operand(count); };
  Variable values = scale.applied(x);
  // A shift changes no variance. This one cancels the rounding of the mean, so that equal elements give exactly 0: a
  // tiny deviation in its place would have a gradient that is not small. The mean of equal widened values is exact.
  if (x.dtype() == DType::kFloat64) values = values - stop_gradient(average(values));
  const Variable squares = total(square(values - average(values)));
  if (const std::optional<int64_t> known = count.known()) {
    return squares / std::max(static_cast<double>(*known) - options.correction, 0.0);
  }
  return squares / maximum(widened(count.scalar()) - options.correction, 0);
}

}  // namespace

Variable sum(const Input& x, const SumOptions& options) {
  const Site site("sum", x.location);
  return reduce(OpKind::kSum, accumulated(x, options.dtype), options.axis, options.keepdims);
}

Variable prod(const Input& x, const SumOptions& options) {
  const Site site("prod", x.location);
  const Integers axes = ascending(options.axis, x);
  const Integers others = other_axes(axes, x.rank());
  const Variable values = accumulated(x, options.dtype);
  Variable factors = merged(permuted(values, joined(others, axes)), static_cast<int>(others.size()), x.rank());
  if (is_float(values.dtype())) {
    // No product of so few can leave the range of float64 on its way to a result that is in range.
    const int64_t few = values.dtype() == DType::kFloat64 ? 2 : 7;
    const bool is_safe = factors.size(-1).known().value_or(few + 1) <= few;
    factors = is_safe ? widened(factors) : balanced_factors(widened(factors));
  }
  const Variable running =
      cumulative_prod(factors, {.axis = -1, .dtype = factors.dtype(), .include_initial = may_be_empty(x, axes)});
  const Variable result = cast(index(running, {kEllipsis, -1}), values.dtype());
  return options.keepdims ? expand_dims(result, axes) : result;
}

Variable max(const Input& x, const ReduceOptions& options) {
  const Site site("max", x.location);
  return reduce(OpKind::kMax, x, options.axis, options.keepdims);
}

Variable min(const Input& x, const ReduceOptions& options) {
  const Site site("min", x.location);
  return reduce(OpKind::kMin, x, options.axis, options.keepdims);
}

Variable mean(const Input& x, const ReduceOptions& options) {
  const Site site("mean", x.location);
  // Both ways to keep the sum in range are linear, which data parallelism and forward mode need to see.
  const Variable values = to_float(x);
  const Size count = reduced_count(x, options.axis);
  const auto total = [&](const Variable& terms) { return reduce(OpKind::kSum, terms, options.axis, options.keepdims); };
  if (values.dtype() != DType::kFloat64) return cast(total(widened(values)) / to_operand(count), values.dtype());
  const auto bound = static_cast<double>(std::bit_ceil<uint64_t>(count.known().value_or(int64_t{1} << 32U)));
  return total(values * (1 / bound)) / (widened(count.in(x.program())) * (1 / bound));
}

// Large integers keep their digits until their mean has been taken away.
Variable var(const Input& x, const VarianceOptions& options) {
  const Site site("var", x.location);
  const Variable values = is_float(x.dtype()) ? Variable(x) : widened(x);
  // The result is as large as a square, so only their sum needs room. The gradient meets the factor twice.
  const SquaresScale scale(values, options.axis, 0x1p-40, 1);
  const Variable variance = scale.removed(scale.removed(scaled_variance(values, scale, options)));
  return shaped(cast(variance, float_promotion(x.program(), {x}).dtype), x, options.axis, options.keepdims);
}

Variable std(const Input& x, const VarianceOptions& options) {
  const Site site("std", x.location);
  const Variable values = is_float(x.dtype()) ? Variable(x) : widened(x);
  const SquaresScale scale(values, options.axis);
  const Variable deviation = scale.removed(pow_flat_at_zero(scaled_variance(values, scale, options), 0.5));
  return shaped(cast(deviation, float_promotion(x.program(), {x}).dtype), x, options.axis, options.keepdims);
}

Variable all(const Input& x, const ReduceOptions& options) {
  const Site site("all", x.location);
  if (may_be_empty(x, options.axis)) return count_nonzero(logical_not(x), options) == 0;
  return min(cast(x, DType::kBool), options);
}

Variable any(const Input& x, const ReduceOptions& options) {
  const Site site("any", x.location);
  if (may_be_empty(x, options.axis)) return count_nonzero(x, options) != 0;
  return max(cast(x, DType::kBool), options);
}

Variable count_nonzero(const Input& x, const ReduceOptions& options) {
  const Site site("count_nonzero", x.location);
  return sum(cast(x, DType::kBool), {.axis = options.axis, .keepdims = options.keepdims});
}

Variable cumulative_sum(const Input& x, const CumulativeOptions& options) {
  const Site site("cumulative_sum", x.location);
  return cumulative(OpKind::kCumulativeSum, x, options, 0);
}

Variable cumulative_prod(const Input& x, const CumulativeOptions& options) {
  const Site site("cumulative_prod", x.location);
  return cumulative(OpKind::kCumulativeProd, x, options, 1);
}

Variable diff(const Input& x, const DiffOptions& options) {
  const Site site("diff", x.location);
  const int axis = ir::normalize_axis(options.axis, x.rank());
  non_negative(options.n, "n");
  const auto as_slices = [&](const Operand& end) {
    return end.number || end.variable.rank() == 0 ? slice_of(x, axis, end) : end.variable;
  };
  Variable result = x;
  if (options.prepend) result = concat({as_slices(*options.prepend), result}, axis);
  if (options.append) result = concat({result, as_slices(*options.append)}, axis);
  for (int i = 0; i < options.n && result.shape()[axis] != 0; ++i) {
    const Variable later = slice(result, axis, {.start = 1});
    const Variable earlier = slice(result, axis, {.stop = -1});
    result = result.dtype() == DType::kBool ? later != earlier : later - earlier;
  }
  return fresh(result, x);
}

}  // namespace refluent
