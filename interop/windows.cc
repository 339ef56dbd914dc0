#include "interop/windows.h"

namespace refluent::importers {
namespace {

using ir::OpKind;
using Widths = std::vector<PadWidth>;

void complete(Integers& numbers, size_t count, int64_t fallback) {
  if (numbers.empty()) numbers.assign(count, fallback);
  require(numbers.size() == count, "a list of strides, dilations, sizes or paddings does not fit the input's rank");
  const auto is_sane = [&](int64_t number) { return number >= fallback && number <= (int64_t{1} << 30U); };
  require(std::ranges::all_of(numbers, is_sane), "a stride, dilation, size or padding is out of range");
}

/// Fills in the defaults, and returns the number of spatial axes.
int complete(Window& window, const Variable& x) {
  require(x.rank() >= 3, "the input must be [batch, channels, spatial...]");
  require(!window.kernel.empty(), "it needs the window's sizes");
  const int axes = x.rank() - 2;
  for (Integers* numbers : {&window.kernel, &window.strides, &window.dilations}) complete(*numbers, axes, 1);
  complete(window.padding, 2 * axes, 0);
  return axes;
}

int complete(Window& window, const Variable& x, const Variable& filter) {
  require(filter.rank() == x.rank() && x.rank() >= 3, "the input and the filter must have one rank, of at least 3");
  const Shape sizes(filter.shape().begin() + 2, filter.shape().end());
  if (window.kernel.empty()) window.kernel = sizes;
  require(ir::compatible({.shape = sizes}, {.shape = window.kernel}), "the kernel's sizes are not the filter's");
  return complete(window, x);
}

int64_t span(const Window& window, int axis) { return ((window.kernel[axis] - 1) * window.dilations[axis]) + 1; }

/// The padding of every axis of `x`. With `overhang`, it includes the room for a window that hangs over the end.
Widths widths_of(const Variable& x, const Window& window, bool overhang) {
  const int axes = x.rank() - 2;
  Widths widths(2);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t stride = window.strides[axis];
    const int64_t before = window.padding[axis];
    const int64_t after = window.padding[axes + axis];
    if (window.same != SamePadding::kNo) {
      const Size last = stride == 1 ? Size(0) : x.size(2 + axis) - 1;
      const Size total = Size::max(Size(span(window, axis) - 1) - (last - (last / stride * stride)), 0);
      const Size half = total / 2;
      widths.push_back(window.same == SamePadding::kOddLast ? PadWidth{half, total - half}
                                                            : PadWidth{total - half, half});
    } else if (overhang && window.ceil_mode) {  // No window may start within the padding.
      widths.push_back({before, std::min(after + stride - 1, span(window, axis) - 1)});
    } else if (overhang && window.keeps_short_axis && stride > 1 && span(window, axis) > before + after + 1) {
      const Size lacking = Size(span(window, axis) - before - after) - x.size(2 + axis);
      widths.push_back({before, Size::min(Size::max(lacking, 0), stride - 1) + after});
    } else {
      widths.push_back({before, after});
    }
  }
  return widths;
}

/// The attributes of a windowed primitive. Its padding must be known, so any that is not goes onto `x` instead.
ir::Attributes place_windows(Variable& x, const Window& window, Widths& widths, double fill) {
  const int axes = x.rank() - 2;
  Integers padding(2 * axes);
  bool pads = false;
  for (int axis = 0; axis < axes; ++axis) {
    PadWidth& width = widths[2 + axis];
    if (width.before.known()) padding[axis] = *std::exchange(width.before, 0).known();
    if (width.after.known()) padding[axes + axis] = *std::exchange(width.after, 0).known();
    pads = pads || !width.before.known() || !width.after.known();
  }
  if (pads) x = pad(x, widths, {.value = fill});
  return {{"strides", window.strides}, {"dilations", window.dilations}, {"padding", padding}};
}

Variable correlate(Variable x, const Variable& filter, const Window& window, Widths widths, int64_t groups) {
  ir::Attributes attributes = place_windows(x, window, widths, 0);
  attributes.set("groups", groups);
  return ir::emit(OpKind::kConv, {x, filter}, attributes);
}

Sizes spatial_sizes(const Variable& x) { return ops::sizes_along(x, axis_range(2, x.rank())); }

/// Each window's sum times `factor`. The number of groups must be known, so channels that are not join the batch.
Variable sums(const Variable& x, const Window& window, const Widths& widths, double factor) {
  const int64_t groups = std::max<int64_t>(x.shape()[1], 1);
  const Variable filter = full(x.program(), ops::joined(Sizes{groups, 1}, as_sizes(window.kernel)), factor, x.dtype());
  if (x.shape()[1] > 0) return correlate(x, filter, window, widths, groups);
  const Variable planes = correlate(expand_dims(ops::merged(x, 0, 2), 1), filter, window, widths, 1);
  return reshape(planes, ops::joined({x.size(0), x.size(1)}, spatial_sizes(planes)));
}

}  // namespace

Variable convolve(const Variable& x, const Variable& filter, const Variable& bias, Window window, int64_t groups) {
  complete(window, x, filter);
  return affine(correlate(x, filter, window, widths_of(x, window, false), groups), {}, bias, 1);
}

Variable convolve_transposed(const Variable& x, const Variable& filter, const Variable& bias, Window window,
                             int64_t groups, Integers extra, Sizes sizes) {
  const int axes = complete(window, x, filter);
  complete(extra, axes, 0);
  require(sizes.empty() || std::ssize(sizes) == axes, "the output's sizes do not fit the input's rank");
  // The primitive takes what padding it can, and the rest is cut from its result or added to it.
  Integers padding(2 * axes);
  Sizes computed;
  Widths rest(2);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t stride = window.strides[axis];
    const Size natural = ((x.size(2 + axis) - 1) * stride) + span(window, axis);
    PadWidth cut{window.padding[axis], window.padding[axes + axis] - extra[axis]};
    if (!sizes.empty() || window.same != SamePadding::kNo) {
      const Size surplus = sizes.empty() ? Size(span(window, axis) - stride) : natural - sizes[axis];
      const Size total = Size::max(surplus + extra[axis], 0);
      cut.before = window.same == SamePadding::kOddLast ? total / 2 : total - (total / 2);
      cut.after = surplus - cut.before;
    }
    if (cut.before.known() && cut.after.known() > -stride) {
      padding[axis] = *cut.before.known();
      padding[axes + axis] = std::max<int64_t>(*cut.after.known(), 0);
      computed.push_back(natural - cut.before - cut.after);
      rest.emplace_back();
    } else {
      computed.push_back(natural);
      rest.push_back({Size(0) - cut.before, Size(0) - cut.after});
    }
  }
  const ir::Attributes attributes = {
      {"strides", window.strides}, {"dilations", window.dilations}, {"padding", padding}, {"groups", groups}};
  const Variable result = ir::emit(x.program(), OpKind::kConvInputGradient, {x, filter}, attributes, computed);
  return affine(pad_or_crop(result, rest), {}, bias, 1);
}

Variables window_maxima(const Variable& x, Window window, bool with_coordinates) {
  const int axes = complete(window, x);
  Variable padded = x;
  Widths widths = widths_of(x, window, true);
  ir::Attributes attributes = place_windows(padded, window, widths, -kInfinity);
  attributes.set("extent", window.kernel);
  Variable places = ir::emit(OpKind::kWindowArgMax, {padded}, attributes);
  Variables results = {ops::gathered(ops::merged(padded, 2, 2 + axes), places, 2, 2)};
  for (int axis = axes + 1; with_coordinates && axis >= 2; --axis) {
    const Operand size = to_operand(padded.size(axis));
    results.insert(results.begin() + 1, places % size - to_operand(widths[axis].before));
    places = floor_divide(places, size);
  }
  return results;
}

Variable window_sums(const Variable& x, Window window) {
  complete(window, x);
  return sums(x, window, widths_of(x, window, true), 1);
}

Variable window_means(const Variable& x, Window window, bool counts_padding) {
  complete(window, x);
  const Widths widths = widths_of(x, window, true);
  const Widths counted = counts_padding ? widths_of(x, window, false) : Widths(x.rank());
  Sizes sizes = {1, 1};
  Widths uncounted(2);
  bool varies = false;
  for (int axis = 2; axis < x.rank(); ++axis) {
    sizes.push_back(counted[axis].before + x.size(axis) + counted[axis].after);
    const PadWidth& width = uncounted.emplace_back(widths[axis].before - counted[axis].before,
                                                   Size::max(widths[axis].after - counted[axis].after, 0));
    varies = varies || width.before.known() != 0 || width.after.known() != 0;
  }
  if (varies) return sums(x, window, widths, 1) / sums(ones(x.program(), sizes, x.dtype()), window, uncounted, 1);
  return sums(x, window, widths, 1 / static_cast<double>(element_count(window.kernel)));
}

}  // namespace refluent::importers
