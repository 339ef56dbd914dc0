#include "nn/pooling.h"

#include "nn/arguments.h"
#include "nn/building.h"
#include "nn/windows.h"
#include "ops/support.h"

namespace refluent::nn {
namespace {

using internal::for_each_axis;
using internal::Images;
using internal::require;
using internal::WindowLayout;

WindowLayout pooling_layout(int axes, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options) {
  const ir::Integers kernel = for_each_axis("kernel_size", kernel_size, axes, 1);
  const ir::Integers padding = for_each_axis("padding", options.padding, axes, 0);
  for (int axis = 0; axis < axes; ++axis) {
    require(padding[axis] <= kernel[axis] / 2, "padding is {}, but must be at most half of the kernel's size, {}.",
            padding[axis], kernel[axis]);
  }
  return {.kernel = kernel,
          .strides = options.stride.values.empty() ? kernel : for_each_axis("stride", options.stride, axes, 1),
          .dilations = for_each_axis("dilation", options.dilation, axes, 1),
          .padding = joined(padding, padding),
          .ceil_mode = options.ceil_mode};
}

Maxima max_pool(int axes, const Variable& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options) {
  const Images images(x, axes);
  const Maxima maxima = internal::window_maxima(images.batch, pooling_layout(axes, kernel_size, options));
  return {images.like_input(maxima.values), images.like_input(maxima.indices)};
}

Variable avg_pool(int axes, const Variable& x, const PerAxis<int64_t>& kernel_size, const AvgPoolOptions& options) {
  const Images images(x, axes);
  const WindowLayout layout = pooling_layout(
      axes, kernel_size, {.stride = options.stride, .padding = options.padding, .ceil_mode = options.ceil_mode});
  const std::optional<int64_t> divisor = options.divisor_override;
  require(divisor != 0, "divisor_override must not be 0.");
  return images.like_input(divisor ? internal::window_sums(images.batch, layout, 1 / static_cast<double>(*divisor))
                                   : internal::window_means(images.batch, layout, options.count_include_pad));
}

}  // namespace

Variable max_pool1d(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options) {
  return max_pool1d_with_indices(x, kernel_size, options).values;
}

Variable max_pool2d(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options) {
  return max_pool2d_with_indices(x, kernel_size, options).values;
}

Variable max_pool3d(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options) {
  return max_pool3d_with_indices(x, kernel_size, options).values;
}

Maxima max_pool1d_with_indices(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options) {
  const ir::Site site("max_pool1d", x.location);
  return max_pool(1, x, kernel_size, options);
}

Maxima max_pool2d_with_indices(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options) {
  const ir::Site site("max_pool2d", x.location);
  return max_pool(2, x, kernel_size, options);
}

Maxima max_pool3d_with_indices(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options) {
  const ir::Site site("max_pool3d", x.location);
  return max_pool(3, x, kernel_size, options);
}

Variable avg_pool1d(const Input& x, const PerAxis<int64_t>& kernel_size, const AvgPoolOptions& options) {
  const ir::Site site("avg_pool1d", x.location);
  return avg_pool(1, x, kernel_size, options);
}

Variable avg_pool2d(const Input& x, const PerAxis<int64_t>& kernel_size, const AvgPoolOptions& options) {
  const ir::Site site("avg_pool2d", x.location);
  return avg_pool(2, x, kernel_size, options);
}

Variable avg_pool3d(const Input& x, const PerAxis<int64_t>& kernel_size, const AvgPoolOptions& options) {
  const ir::Site site("avg_pool3d", x.location);
  return avg_pool(3, x, kernel_size, options);
}

}  // namespace refluent::nn
