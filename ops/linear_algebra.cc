#include "ops/linear_algebra.h"

#include <cmath>
#include <limits>

#include "ops/elementwise.h"
#include "ops/manipulation.h"
#include "ops/narrow.h"
#include "ops/narrow_products.h"
#include "ops/reduction.h"
#include "ops/scaling.h"
#include "ops/support.h"

namespace refluent {

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::pair<Variable, Variable> factors(const Variable& x1, const Variable& x2) {
  const Variables both = promoted({x1, x2});
  numeric(both[0].dtype());
  return {both[0], both[1]};
}

std::string mismatch(const Variable& a, int64_t axis_a, const Variable& b, int64_t axis_b) {
  return "axis " + std::to_string(axis_a) + " of " + to_string(a.shape()) + " and axis " + std::to_string(axis_b) +
         " of " + to_string(b.shape()) + " must have one size";
}

Variable with_rank(const Variable& x, int rank) {
  return x.rank() < rank ? expand_dims(x, axis_range(0, rank - x.rank())) : x;
}

/// |x| to a power, with derivatives that are right, or else 0, where an element is 0.
Variable magnitude_power(const Variable& x, double exponent) {
  if (exponent > 0 && std::fmod(exponent, 2) == 0) return pow(x, exponent);
  if (exponent > 0) return pow_flat_at_zero(abs(x), exponent);
  const Variable is_zero = x == 0;
  return where(is_zero, kInfinity, pow(where(is_zero, 1, abs(x)), exponent));
}

/// The magnitude with the greatest power along `axes`, which are kept. It is 1 where that would not do as a divisor.
Variable dominant_magnitude(const Variable& x, const Axes& axes, double exponent) {
  // An empty axis has no extremum, so one that may be empty gets an element that never wins.
  std::vector<PadWidth> widths(x.rank());
  for (const int64_t axis : axes.resolve(x.rank())) widths[axis].after = x.shape()[axis] <= 0 ? 1 : 0;
  const Variable magnitudes = pad(abs(stop_gradient(x)), widths, {.value = exponent > 0 ? 0 : kInfinity});
  const Variable dominant = (exponent > 0 ? max : min)(magnitudes, {.axis = axes, .keepdims = true});
  return where((dominant > 0) & (dominant < kInfinity), dominant, 1);
}

/// The norm as float64, with the axes kept. No norm depends on the unit that its elements are measured in.
Variable power_norm(const Variable& x, const Axes& axes, double ord) {
  const auto norm = [&](const Variable& values) {
    const Variable powers = sum(magnitude_power(values, ord), {.axis = axes, .keepdims = true});
    return ord > 0 ? pow_flat_at_zero(powers, 1 / ord) : pow(powers, 1 / ord);
  };
  if (ord == 2) {
    const SquaresScale scale(x, axes);
    return scale.removed(norm(scale.applied(x)));
  }
  // So low a power is always in range, and an element whose ratio to the unit underflows would still count.
  if (ord > -1.0 / 16 && ord < 1) return norm(widened(x));
  const Variable unit = widened(dominant_magnitude(x, axes, ord));
  return norm(widened(x) / unit) * unit;
}

}  // namespace

Variable matmul(const Input& x1, const Input& x2) {
  const Site site("matmul", x1.location);
  if (x1.rank() == 0 || x2.rank() == 0) {
    refuse("it cannot take a scalar, but got " + type_text(x1) + " and " + type_text(x2) + ". Use multiply");
  }
  const auto [a, b] = factors(x1, x2);
  const int inner_a = a.rank() - 1;
  const int inner_b = std::max(b.rank() - 2, 0);
  if (a.shape()[inner_a] != kUnknown && b.shape()[inner_b] != kUnknown && a.shape()[inner_a] != b.shape()[inner_b]) {
    refuse(mismatch(a, inner_a, b, inner_b));
  }
  if (b.rank() <= 2) {
    // One tall product is much faster than a batch of them, and so is the gradient of `b`.
    const Variable rows = merged(a, 0, inner_a);
    Variable product = ir::emit_product(OpKind::kMatmul, rows, merged(b, 1, b.rank()));
    if (a.rank() == 2 && b.rank() == 2) return product;
    return reshaped(product, joined(sizes_along(a, axis_range(0, inner_a)), sizes_along(b, axis_range(1, b.rank()))));
  }
  const int rank = std::max(a.rank(), b.rank());
  const Variable left = with_rank(a, rank);
  const Variable product = ir::emit_product(OpKind::kMatmul, left, with_rank(b, rank));
  return a.rank() == 1 ? squeeze(product, -2) : product;
}

Variable matrix_transpose(const Input& x) {
  const Site site("matrix_transpose", x.location);
  if (x.rank() < 2) refuse("it needs a matrix or a stack of them, not " + type_text(x));
  return moved(x, x.rank() - 1, x.rank() - 2);
}

Variable tensordot(const Input& x1, const Input& x2, int count) {
  const Site site("tensordot", x1.location);
  if (count < 0 || count > std::min(x1.rank(), x2.rank())) {
    refuse("it cannot sum over " + std::to_string(count) + " axes of " + type_text(x1) + " and " + type_text(x2));
  }
  return tensordot(x1, x2, axis_range(x1.rank() - count, x1.rank()), axis_range(0, count));
}

Variable tensordot(const Input& x1, const Input& x2, const Axes& axes1, const Axes& axes2) {
  const Site site("tensordot", x1.location);
  auto [a, b] = factors(x1, x2);
  const Integers summed_a = axes1.resolve(a.rank());
  const Integers summed_b = axes2.resolve(b.rank());
  if (summed_a.size() != summed_b.size()) {
    refuse("the axes come in pairs, but it got " + std::to_string(summed_a.size()) + " of the first array and " +
           std::to_string(summed_b.size()) + " of the second");
  }
  const Sizes inner_a = sizes_along(a, summed_a);
  const Sizes inner_b = sizes_along(b, summed_b);
  for (size_t i = 0; i < summed_a.size(); ++i) {
    a = require_equal(a, inner_a[i], inner_b[i], mismatch(a, summed_a[i], b, summed_b[i]));
  }
  const Integers free_a = other_axes(summed_a, a.rank());
  const Integers free_b = other_axes(summed_b, b.rank());
  const Sizes rows = sizes_along(a, free_a);
  const Sizes columns = sizes_along(b, free_b);
  const Variable left = reshaped(permuted(a, joined(free_a, summed_a)), {product(rows), product(inner_a)});
  const Variable right = reshaped(permuted(b, joined(summed_b, free_b)), {product(inner_b), product(columns)});
  return reshaped(matmul(left, right), joined(rows, columns));
}

Variable vecdot(const Input& x1, const Input& x2, int axis) {
  const Site site("vecdot", x1.location);
  const auto [a, b] = factors(x1, x2);
  const int axis_a = ir::normalize_axis(axis, a.rank());
  const int axis_b = ir::normalize_axis(axis, b.rank());
  const Variable checked = require_equal(a, a.size(axis_a), b.size(axis_b), mismatch(a, axis_a, b, axis_b));
  const Variable terms = at_least_float32(moved(checked, axis_a, a.rank() - 1)) * moved(b, axis_b, b.rank() - 1);
  return cast(sum(terms, {.axis = -1, .dtype = terms.dtype()}), a.dtype());
}

Variable linalg::vector_norm(const Input& x, const VectorNormOptions& options) {
  const Site site("vector_norm", x.location);
  const Variable values = to_float(x);
  const double ord = options.ord;
  if (std::isnan(ord)) refuse("ord cannot be NaN");
  const ReduceOptions along{.axis = options.axis, .keepdims = options.keepdims};
  if (std::isinf(ord)) return ord > 0 ? max(abs(values), along) : min(abs(values), along);
  if (ord == 0) return astype(count_nonzero(values, along), values.dtype());
  if (ord == 1) return sum(abs(values), {.axis = options.axis, .keepdims = options.keepdims});
  const Variable kept = cast(power_norm(values, options.axis, ord), values.dtype());
  return options.keepdims ? kept : squeeze(kept, options.axis.resolve(x.rank()));
}

}  // namespace refluent
