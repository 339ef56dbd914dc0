#include "interop/paddle/windows.h"

#include "interop/convolution.h"
#include "nn/adaptive_pooling.h"

namespace refluent::importers::paddle {
namespace {

WindowLayout window_of(const Node& n, const Variable& x) {
  const std::string rule = n.text("padding_algorithm", "EXPLICIT");
  WindowLayout window{n.integers("ksize"), n.integers("strides"), n.integers("dilations")};
  if (rule == "SAME") {
    window.same = SamePadding::kOddLast;
    window.dilations.clear();
  } else if (rule == "EXPLICIT") {
    const Integers pads = n.integers("paddings");
    const size_t step = std::ssize(pads) == x.rank() - 2 ? 1 : 2;
    for (const size_t first : {size_t{0}, step - 1}) {
      for (size_t i = first; i < pads.size(); i += step) window.padding.push_back(pads[i]);
    }
  }
  return window;
}

/// A transposed convolution, too, takes SAME padding from the size of its input.
PadWidth padding_of(const WindowLayout& window, const Variable& x, int axis) {
  if (window.same == SamePadding::kNo) return {window.padding[axis], window.padding[x.rank() - 2 + axis]};
  const Size size = x.size(2 + axis);
  const int64_t stride = window.strides[axis];
  const Size total = Size::max((((size + (stride - 1)) / stride - 1) * stride) + window.kernel[axis] - size, 0);
  return {total / 2, total - (total / 2)};
}

Variable adaptive_pool(const Variable& x, const Integers& sizes, bool greatest) {
  const auto pool2d = greatest ? nn::adaptive_max_pool2d : nn::adaptive_avg_pool2d;
  if (x.rank() != 5 || sizes.size() != 3) return pool2d(x, as_sizes(sizes));
  const Variable planes = pool2d(ops::merged(x, 1, 3), Sizes{sizes[1], sizes[2]});
  const Size area = Size(sizes[1]) * sizes[2];
  const Variable pooled = pool2d(reshape(planes, {x.size(0), x.size(1), x.size(2), area}), Sizes{sizes[0], area});
  return reshape(pooled, {x.size(0), x.size(1), sizes[0], sizes[1], sizes[2]});
}

/// Whether `nn`'s pooling would give the same. It drops a window that starts beyond the input, and counts an axis'
/// padding at the end where Paddle counts that at the start twice.
bool is_ordinary(const WindowLayout& window, bool counts_padding) {
  if (window.same != SamePadding::kNo) return !window.ceil_mode && !counts_padding;
  const size_t axes = window.kernel.size();
  for (size_t axis = 0; axis < axes; ++axis) {
    const int64_t after = window.padding[axes + axis];
    if (window.ceil_mode && after + window.strides[axis] > window.kernel[axis]) return false;
    if (counts_padding && after != window.padding[axis]) return false;
  }
  return true;
}

/// A window that holds no element gives the lowest float as its maximum, and 0 as its mean.
Variable pool_by_padding(const Variable& x, const WindowLayout& window, bool greatest, bool counts_padding) {
  const int axes = x.rank() - 2;
  std::vector<PadWidth> widths(2);
  for (int axis = 0; axis < axes; ++axis) {
    PadWidth& width = widths.emplace_back(padding_of(window, x, axis));
    const int64_t slack = window.strides[axis] - 1;
    const Size lacking = Size(window.kernel[axis]) - width.before - width.after - x.size(2 + axis);
    width.after = width.after + (window.ceil_mode ? Size(slack) : Size::min(Size::max(lacking, 0), slack));
  }
  const WindowLayout bare = completed({window.kernel, window.strides}, x);
  if (greatest) {
    const double lowest =
        ir::dispatch_float(x.dtype(), []<typename T>(T) -> double { return std::numeric_limits<T>::lowest(); });
    return nn::internal::window_maxima(pad(x, widths, {.value = lowest}), bare).values;
  }
  Variable means = nn::internal::window_means(pad(x, widths), bare, true);
  for (int axis = 0; axis < axes; ++axis) {
    const Size before = widths[2 + axis].before;
    const Size margin = counts_padding ? before : Size(0);
    const Variable starts = arange(x.program(), means.size(2 + axis)) * window.strides[axis] - to_operand(before);
    const Variable counts = minimum(starts + window.kernel[axis], to_operand(x.size(2 + axis) + margin)) -
                            maximum(starts, to_operand(Size(0) - margin));
    means = means * along(window.kernel[axis] / cast(maximum(counts, 1), x.dtype()), 2 + axis, x.rank());
  }
  return means;
}

}  // namespace

Variable conv(const Node& n, const Variable& x) {
  return convolve(x, n["Filter"], {}, window_of(n, x), n.integer("groups", 1));
}

// `output_size` only chooses how much goes after the end of each axis.
Variable conv_transpose(const Node& n, const Variable& x) {
  const Variable filter = n["Filter"];
  WindowLayout window = window_of(n, x);
  const Sizes sizes = n.sizes({}, "output_size");
  Integers extra = n.integers("output_padding");
  if (!sizes.empty()) extra = window.strides;
  std::vector<PadWidth> cuts(x.rank());
  if (window.same != SamePadding::kNo) {
    require(filter.rank() == x.rank(), "the input and the filter must have one rank");
    window.kernel.assign(filter.shape().begin() + 2, filter.shape().end());
    window = completed(window, x);
    for (int axis = 2; axis < x.rank(); ++axis) {
      const PadWidth width = padding_of(window, x, axis - 2);
      cuts[axis] = {Size(0) - width.before, Size(0) - width.after};
    }
    window.same = SamePadding::kNo;
  }
  const Variable result = convolve_transposed(x, filter, {}, window, n.integer("groups", 1), extra, {});
  std::vector<Index> kept(2, Slice{});
  for (const Size& size : sizes) kept.emplace_back(Slice{0, size});
  return index(pad_or_crop(result, cuts), kept);
}

Variable pool(const Node& n, const Variable& x) {
  const bool greatest = n.text("pooling_type") == "max";
  const Integers kernel = n.integers("ksize");
  if (n.flag("global_pooling") || (n.flag("adaptive") && std::ranges::count(kernel, 1) == x.rank() - 2)) {
    return (greatest ? max : mean)(x, {axis_range(2, x.rank()), true});
  }
  if (n.flag("adaptive")) return adaptive_pool(x, kernel, greatest);
  WindowLayout window = completed(window_of(n, x), x);
  window.ceil_mode = n.flag("ceil_mode");
  window.keeps_short_axis = true;
  const bool counts_padding = !greatest && !n.flag("exclusive", true);
  if (!is_ordinary(window, counts_padding)) return pool_by_padding(x, window, greatest, counts_padding);
  return greatest ? nn::internal::window_maxima(x, window).values
                  : nn::internal::window_means(x, window, counts_padding);
}

}  // namespace refluent::importers::paddle
