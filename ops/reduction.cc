#include "ops/reduction.h"

#include <algorithm>

#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/manipulation.h"
#include "ops/support.h"

namespace refluent {

namespace {

Integers ascending(const Axes& axis, const Variable& x) {
  Integers axes = axis.resolve(x.rank());
  std::ranges::sort(axes);
  return axes;
}

Variable reduce(OpKind kind, const Variable& x, const Axes& axis, bool keepdims) {
  const Integers axes = ascending(axis, x);
  if (axes.empty()) return identity(x);
  const Variable kept = emit(kind, {x}, {{"axes", axes}});
  return keepdims ? kept : reshaped(kept, sizes_along(x, other_axes(axes, x.rank())));
}

/// `x` in the type that its sums and products have.
Variable accumulated(const Variable& x, std::optional<DType> dtype) {
  return cast(x, numeric(dtype.value_or(is_float(x.dtype()) ? x.dtype() : DType::kInt64)));
}

Size reduced_count(const Variable& x, const Axes& axis) { return product(sizes_along(x, ascending(axis, x))); }

bool may_be_empty(const Variable& x, const Axes& axis) {
  return std::ranges::any_of(ascending(axis, x), [&](int64_t place) { return x.shape()[place] <= 0; });
}

/// One slice along `axis` that is filled with `value`.
Variable slice_of(const Variable& x, int axis, const Operand& value) {
  Sizes sizes = x.sizes();
  sizes[axis] = 1;
  return full(x.program(), sizes, value, result_type({x, value}));
}

Variable cumulative(OpKind kind, const Variable& x, const CumulativeOptions& options, int initial) {
  if (!options.axis && x.rank() > 1) refuse("it needs an axis for " + type_text(x));
  const Variable source = accumulated(x.rank() == 0 ? flattened(x) : x, options.dtype);
  const int axis = ir::normalize_axis(options.axis.value_or(0), source.rank());
  const Variable result = emit(kind, {source}, {{"axis", axis}});
  return options.include_initial ? concat({slice_of(source, axis, initial), result}, axis) : result;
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
  const Variable factors = merged(permuted(x, joined(others, axes)), static_cast<int>(others.size()), x.rank());
  const Variable running =
      cumulative_prod(factors, {.axis = -1, .dtype = options.dtype, .include_initial = may_be_empty(x, axes)});
  const Variable result = index(running, {kEllipsis, -1});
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
  return reduce(OpKind::kSum, to_float(x), options.axis, options.keepdims) / to_operand(reduced_count(x, options.axis));
}

Variable var(const Input& x, const VarianceOptions& options) {
  const Site site("var", x.location);
  const Variable values = to_float(x);
  const Variable deviations = values - mean(values, {.axis = options.axis, .keepdims = true});
  const Variable total = reduce(OpKind::kSum, square(deviations), options.axis, options.keepdims);
  const Size count = reduced_count(x, options.axis);
  if (const std::optional<int64_t> known = count.known()) {
    return total / std::max(static_cast<double>(*known) - options.correction, 0.0);
  }
  return total / maximum(cast(count.scalar(), total.dtype()) - options.correction, 0);
}

Variable std(const Input& x, const VarianceOptions& options) {
  const Site site("std", x.location);
  // A shift changes no variance. This one cancels the rounding of the mean, so that equal elements give exactly 0:
  // a tiny result in its place would have a gradient that is not small.
  const Variable shifted = x - stop_gradient(mean(x, {.axis = options.axis, .keepdims = true}));
  return pow_flat_at_zero(var(shifted, options), 0.5);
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
