#include "nn/windows.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "ops/narrow.h"
#include "ops/narrow_products.h"
#include "ops/ops.h"
#include "ops/support.h"

namespace refluent::nn::internal {
namespace {

using Widths = std::vector<PadWidth>;

/// The padding of every axis of `x`. With `overhang`, it includes the room for a window that hangs over the end.
Widths widths_of(const Variable& x, const WindowLayout& layout, bool overhang) {
  const int axes = x.rank() - 2;
  Widths widths(2);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t stride = layout.strides[axis];
    const int64_t before = layout.padding[axis];
    const int64_t after = layout.padding[axes + axis];
    if (layout.same != SamePadding::kNo) {
      const Size last = stride == 1 ? Size(0) : x.size(2 + axis) - 1;
      const Size total = Size::max(Size(layout.span(axis) - 1) - (last - (last / stride * stride)), 0);
      const Size half = total / 2;
      widths.push_back(layout.same == SamePadding::kOddLast ? PadWidth{half, total - half}
                                                            : PadWidth{total - half, half});
    } else if (overhang && layout.ceil_mode) {
      // More padding rounds the count of windows up, for an axis of any size. No window may start within it.
      widths.push_back({before, std::min(after + stride - 1, layout.span(axis) - 1)});
    } else if (overhang && layout.keeps_short_axis && stride > 1 && layout.span(axis) > before + after + 1) {
      const Size lacking = Size(layout.span(axis) - before - after) - x.size(2 + axis);
      widths.push_back({before, Size::min(Size::max(lacking, 0), stride - 1) + after});
    } else {
      widths.push_back({before, after});
    }
  }
  return widths;
}

/// The operand and the attributes of a windowed primitive. Its padding must be known, so any that is not goes onto the
/// operand instead.
struct Placed {
  Placed(const Variable& x, WindowLayout layout, bool overhang, double fill) : added(widths_of(x, layout, overhang)) {
    const int axes = x.rank() - 2;
    const auto take_known = [](Size& width) { return width.known() ? std::exchange(width, 0).known().value_or(0) : 0; };
    bool pads = false;
    for (int axis = 0; axis < axes; ++axis) {
      PadWidth& width = added[2 + axis];
      layout.padding[axis] = take_known(width.before);
      layout.padding[axes + axis] = take_known(width.after);
      pads = pads || !width.before.known() || !width.after.known();
    }
    operand = pads ? pad(x, added, {.value = fill}) : x;
    attributes = layout.attributes();
  }

  ir::Attributes in_groups(int64_t groups) const {
    ir::Attributes grouped = attributes;
    grouped.set("groups", groups);
    return grouped;
  }

  Widths added;
  Variable operand;
  ir::Attributes attributes;
};

/// Row-major places among the spatial axes of the padded operand, as places among those of `x`.
Variable places_without_padding(Variable places, const Placed& placed, const Variable& x) {
  Variable result = zeros_like(places);
  Size stride = 1;
  for (int axis = x.rank() - 1; axis >= 2; --axis) {
    const Operand size = to_operand(placed.operand.size(axis));
    result += (places % size - to_operand(placed.added[axis].before)) * to_operand(stride);
    places = floor_divide(places, size);
    stride = stride * x.size(axis);
  }
  return result;
}

}  // namespace

Variable correlate(const Variable& x, const Variable& filter, const WindowLayout& layout, int64_t groups) {
  const Placed placed(x, layout, false, 0);
  return ir::emit_product(OpKind::kConv, placed.operand, filter, placed.in_groups(groups));
}

Maxima window_maxima(const Variable& x, const WindowLayout& layout) {
  Placed placed(x, layout, true, -std::numeric_limits<double>::infinity());
  placed.attributes.set("extent", layout.kernel);
  const Variable places = ir::emit(OpKind::kWindowArgMax, {placed.operand}, placed.attributes);
  const Variable values = gathered(merged(placed.operand, 2, x.rank()), places, 2, 2);
  return {values, placed.operand.is(x) ? places : places_without_padding(places, placed, x)};
}

// A convolution of each channel by itself. The number of groups must be known, so channels that are not join the batch.
Variable window_sums(const Variable& x, const WindowLayout& layout, double factor) {
  const bool as_groups = x.shape()[1] > 0;
  const int64_t groups = as_groups ? x.shape()[1] : 1;
  const Sizes kernel(layout.kernel.begin(), layout.kernel.end());
  const Variable filter = full(x.program(), joined(Sizes{groups, 1}, kernel), factor, ir::widened(x.dtype()));
  const Placed placed(at_least_float32(as_groups ? x : expand_dims(merged(x, 0, 2), 1)), layout, true, 0);
  const Variable sums = cast(ir::emit(OpKind::kConv, {placed.operand, filter}, placed.in_groups(groups)), x.dtype());
  return as_groups ? sums : reshape(sums, joined({x.size(0), x.size(1)}, sizes_along(sums, axis_range(2, x.rank()))));
}

Variable window_means(const Variable& x, const WindowLayout& layout, bool counts_padding) {
  const Program program = x.program();
  const Widths widths = widths_of(x, layout, true);
  const Widths counted = counts_padding ? widths_of(x, layout, false) : Widths(x.rank());
  // Dividing first keeps the sums in range. A window's count is a product over the axes, and each corrects its own.
  Variable means = window_sums(x, layout, 1 / static_cast<double>(element_count(layout.kernel)));
  for (int axis = 2; axis < x.rank(); ++axis) {
    const Size first = widths[axis].before - counted[axis].before;
    if (first.known() == 0 && Size::max(widths[axis].after - counted[axis].after, 0).known() == 0) continue;
    const Size end = widths[axis].before + x.size(axis) + counted[axis].after;
    const int64_t taps = layout.kernel[axis - 2];
    const Variable places = iota(program, means.size(axis)) * layout.strides[axis - 2] +
                            expand_dims(iota(program, taps) * layout.dilations[axis - 2], 1);
    const Variable count =
        sum((places >= to_operand(first)) & (places < to_operand(end)), {.axis = 0, .dtype = x.dtype()});
    means = means * along(taps / count, axis, x.rank());
  }
  return means;
}

}  // namespace refluent::nn::internal
