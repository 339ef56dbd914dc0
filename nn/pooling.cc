#include "nn/pooling.h"

#include <algorithm>

#include "nn/arguments.h"
#include "nn/building.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/manipulation.h"

namespace refluent::nn {
namespace {

using internal::for_each_axis;
using internal::Images;
using internal::require;
using internal::WindowPlacement;

WindowPlacement pooling_window(const ir::Integers& kernel, const MaxPoolOptions& options) {
  const int axes = static_cast<int>(kernel.size());
  const ir::Integers padding = for_each_axis("padding", options.padding, axes, 0);
  WindowPlacement window{options.stride.values.empty() ? kernel : for_each_axis("stride", options.stride, axes, 1),
                         for_each_axis("dilation", options.dilation, axes, 1), padding, padding};
  for (int axis = 0; axis < axes; ++axis) {
    require(padding[axis] <= kernel[axis] / 2, "padding is {}, but must be at most half of the kernel's size, {}.",
            padding[axis], kernel[axis]);
    if (!options.ceil_mode) continue;
    // More padding rounds the count of windows up, for an axis of any size. No window may start within it.
    const int64_t reach = window.dilations[axis] * (kernel[axis] - 1);
    window.after[axis] = std::min(padding[axis] + window.strides[axis] - 1, reach);
  }
  return window;
}

Maxima max_pool(int axes, const Variable& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options) {
  const Images images(x, axes);
  const Variable& batch = images.batch;
  const ir::Integers kernel = for_each_axis("kernel_size", kernel_size, axes, 1);
  ir::Attributes attributes = pooling_window(kernel, options).attributes();
  attributes.set("extent", kernel);
  const Variable indices = ir::emit(ir::OpKind::kWindowArgMax, {batch}, attributes);
  const Variable planes = reshape(batch, {batch.size(0), batch.size(1), count_along(batch, axis_range(2, 2 + axes))});
  const Variable values = ir::emit(ir::OpKind::kGather, {planes, indices}, {{"axis", 2}, {"batch", 2}});
  return {images.like_input(values), images.like_input(indices)};
}

/// The sum of each window times `factor`, as a convolution of each channel by itself.
Variable window_sums(const Variable& batch, const ir::Integers& kernel, const WindowPlacement& window, double factor) {
  // The number of groups must be known, so channels that are not join the batch.
  const bool as_groups = batch.shape()[1] > 0;
  const int64_t groups = as_groups ? batch.shape()[1] : 1;
  const auto with_leading = [](const Variable& x, const Size& first, const Size& second) {
    Sizes sizes = x.sizes();
    sizes[0] = first;
    sizes[1] = second;
    return reshape(x, sizes);
  };
  Sizes filter = {groups, 1};
  filter.insert(filter.end(), kernel.begin(), kernel.end());
  ir::Attributes attributes = window.attributes();
  attributes.set("groups", groups);
  const Variable input = as_groups ? batch : with_leading(batch, batch.size(0) * batch.size(1), 1);
  const Variable sums =
      ir::emit(ir::OpKind::kConv, {input, full(batch.program(), filter, factor, batch.dtype())}, attributes);
  return as_groups ? sums : with_leading(sums, batch.size(0), batch.size(1));
}

Variable avg_pool(int axes, const Variable& x, const PerAxis<int64_t>& kernel_size, const AvgPoolOptions& options) {
  const Images images(x, axes);
  const ir::Integers kernel = for_each_axis("kernel_size", kernel_size, axes, 1);
  const WindowPlacement window =
      pooling_window(kernel, {.stride = options.stride, .padding = options.padding, .ceil_mode = options.ceil_mode});
  if (options.divisor_override) {
    require(*options.divisor_override != 0, "divisor_override must not be 0.");
    return images.like_input(
        window_sums(images.batch, kernel, window, 1 / static_cast<double>(*options.divisor_override)));
  }

  // A window's count is a product over the axes. Those along which it never varies go into the filter.
  const auto counted_padding = [&](int axis) { return options.count_include_pad ? window.before[axis] : 0; };
  const auto varies = [&](int axis) { return window.after[axis] > counted_padding(axis); };
  double factor = 1;
  for (int axis = 0; axis < axes; ++axis) factor /= varies(axis) ? 1 : static_cast<double>(kernel[axis]);
  Variable means = window_sums(images.batch, kernel, window, factor);
  for (int axis = 0; axis < axes; ++axis) {
    if (!varies(axis)) continue;
    const Program program = x.program();
    const Variable start = arange(program, means.size(2 + axis)) * window.strides[axis] - window.before[axis];
    const Variable limit = (images.batch.size(2 + axis) + counted_padding(axis)).in(program);
    const Variable count = minimum(start + kernel[axis], limit) - maximum(start, -counted_padding(axis));
    means = means * along(reciprocal(astype(count, x.dtype())), 2 + axis, means.rank());
  }
  return images.like_input(means);
}

}  // namespace

Variable max_pool1d(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options) {
  return max_pool1d_with_indices(x, kernel_size, options).values;
}

Variable max_pool2d(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options) {
  return max_pool2d_with_indices(x, kernel_size, options).values;
}

Maxima max_pool1d_with_indices(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options) {
  const ir::Site site("max_pool1d", x.location);
  return max_pool(1, x, kernel_size, options);
}

Maxima max_pool2d_with_indices(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options) {
  const ir::Site site("max_pool2d", x.location);
  return max_pool(2, x, kernel_size, options);
}

Variable avg_pool1d(const Input& x, const PerAxis<int64_t>& kernel_size, const AvgPoolOptions& options) {
  const ir::Site site("avg_pool1d", x.location);
  return avg_pool(1, x, kernel_size, options);
}

Variable avg_pool2d(const Input& x, const PerAxis<int64_t>& kernel_size, const AvgPoolOptions& options) {
  const ir::Site site("avg_pool2d", x.location);
  return avg_pool(2, x, kernel_size, options);
}

}  // namespace refluent::nn
