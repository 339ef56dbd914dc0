#include "interop/convolution.h"

#include <algorithm>
#include <utility>

namespace refluent::importers {
namespace {

void complete(Integers& numbers, size_t count, int64_t fallback) {
  if (numbers.empty()) numbers.assign(count, fallback);
  require(numbers.size() == count, "a list of strides, dilations, sizes or paddings does not fit the input's rank");
  const auto is_sane = [&](int64_t number) { return number >= fallback && number <= (int64_t{1} << 30U); };
  require(std::ranges::all_of(numbers, is_sane), "a stride, dilation, size or padding is out of range");
}

WindowLayout completed_by_filter(WindowLayout layout, const Variable& x, const Variable& filter) {
  require(filter.rank() == x.rank() && x.rank() >= 3, "the input and the filter must have one rank, of at least 3");
  const Shape sizes(filter.shape().begin() + 2, filter.shape().end());
  if (layout.kernel.empty()) layout.kernel = sizes;
  require(ir::compatible({.shape = sizes}, {.shape = layout.kernel}), "the kernel's sizes are not the filter's");
  return completed(std::move(layout), x);
}

}  // namespace

WindowLayout completed(WindowLayout layout, const Variable& x) {
  require(x.rank() >= 3, "the input must be [batch, channels, spatial...]");
  require(!layout.kernel.empty(), "it needs the window's sizes");
  const int axes = x.rank() - 2;
  for (Integers* numbers : {&layout.kernel, &layout.strides, &layout.dilations}) complete(*numbers, axes, 1);
  complete(layout.padding, 2 * axes, 0);
  return layout;
}

Variable convolve(const Variable& x, const Variable& filter, const Variable& bias, const WindowLayout& given,
                  int64_t groups) {
  return affine(nn::internal::correlate(x, filter, completed_by_filter(given, x, filter), groups), {}, bias, 1);
}

Variable convolve_transposed(const Variable& x, const Variable& filter, const Variable& bias, const WindowLayout& given,
                             int64_t groups, Integers extra, Sizes sizes) {
  const WindowLayout window = completed_by_filter(given, x, filter);
  const int axes = x.rank() - 2;
  complete(extra, axes, 0);
  require(sizes.empty() || std::ssize(sizes) == axes, "the output's sizes do not fit the input's rank");
  // The primitive takes what padding it can, and the rest is cut from its result or added to it.
  Integers padding(2 * axes);
  Sizes computed;
  std::vector<PadWidth> rest(2);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t stride = window.strides[axis];
    const Size natural = ((x.size(2 + axis) - 1) * stride) + window.span(axis);
    PadWidth cut{window.padding[axis], window.padding[axes + axis] - extra[axis]};
    if (!sizes.empty() || window.same != SamePadding::kNo) {
      const Size surplus = sizes.empty() ? Size(window.span(axis) - stride) : natural - sizes[axis];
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
  const Variable result = ir::emit(x.program(), ir::OpKind::kConvInputGradient, {x, filter}, attributes, computed);
  return affine(pad_or_crop(result, rest), {}, bias, 1);
}

}  // namespace refluent::importers
