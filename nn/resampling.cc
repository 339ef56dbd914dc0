#include "nn/resampling.h"

#include <cmath>
#include <limits>

#include "nn/adaptive_pooling.h"
#include "nn/arguments.h"
#include "nn/building.h"
#include "nn/resize.h"
#include "ops/ops.h"
#include "ops/support.h"

namespace refluent::nn {
namespace {

using internal::require;

Size scaled_size(const Size& size, double factor) {
  require(factor > 0 && factor <= std::numeric_limits<int32_t>::max(),
          "scale_factor is {}, but must be positive and not huge.", factor);
  const std::optional<int64_t> known = size.known();
  if (known) return Array::scalar(static_cast<double>(*known) * factor).item<int64_t>();
  return astype(astype(size.scalar(), DType::kFloat64) * factor, DType::kInt64);
}

internal::Resampling resampling_of(const InterpolateOptions& options) {
  using enum internal::Coordinates;
  if (options.mode == Interpolation::kLinear) {
    return {.filter = internal::Filter::kLinear,
            .coordinates = options.align_corners ? kAlignCorners : kHalfPixel,
            .multiplies = true};
  }
  return {.coordinates = options.mode == Interpolation::kNearest ? kAsymmetric : kCentres, .multiplies = true};
}

/// The scale that spaces the samples of an axis. Linear resizing copies one whose size stays, whatever the factor.
Variable scale_of(const Variable& x, int axis, const Size& count, double factor, Interpolation mode) {
  const Program program = x.program();
  const Size size = x.size(axis);
  const bool is_linear = mode == Interpolation::kLinear;
  const bool stays = is_linear && size.known() && size.known() == count.known();
  Variable scale = ir::scalar(program, stays ? 1 : factor, DType::kFloat64);
  return is_linear && !size.known() ? where(count.in(program) == size.scalar(), 1, scale) : scale;
}

/// Splits the last three axes into five, permutes those, and joins them into three again.
Variable regroup(const Variable& x, const Sizes& parts, const ir::Integers& order, const Sizes& joined) {
  const int leading = x.rank() - 3;
  const auto after_leading = [&](const Sizes& last) {
    Sizes sizes = x.sizes();
    sizes.erase(sizes.begin() + leading, sizes.end());
    sizes.insert(sizes.end(), last.begin(), last.end());
    return sizes;
  };
  ir::Integers axes = axis_range(0, leading);
  for (const int64_t axis : order) axes.push_back(leading + axis);
  return reshape(permute_dims(reshape(x, after_leading(parts)), axes), after_leading(joined));
}

void require_shuffle(const Variable& x, int64_t factor) {
  internal::require_rank("the input", x, 3, kMaxRank - 2, "[..., channels, height, width]");
  internal::for_each_axis("the factor", factor, 1, 1);
}

/// The size of an axis, divided by a number that must divide it.
Size divided(const Variable& x, int axis, std::string_view what, int64_t divisor) {
  const Size size = x.size(axis);
  require(size.known().value_or(0) % divisor == 0, "the {} of {} must be a multiple of {}.", what,
          internal::type_name(x), divisor);
  return size / divisor;
}

}  // namespace

Variable interpolate(const Input& x, const InterpolateOptions& options) {
  const ir::Site site("interpolate", x.location);
  internal::require_rank("the input", x, 3, 5, "[batch, channels, 1 to 3 spatial axes]");
  internal::require_float("the input", x);
  const bool by_factor = !options.scale_factor.values.empty();
  require(by_factor == options.size.values.empty(), "give either size or scale_factor.");
  require(by_factor || !options.recompute_scale_factor, "recompute_scale_factor needs scale_factor, not size.");
  require(!options.align_corners || options.mode == Interpolation::kLinear, "align_corners is only for linear modes.");

  const int axes = x.rank() - 2;
  const std::vector<double> factors =
      by_factor ? internal::for_each_axis("scale_factor", options.scale_factor, axes) : std::vector<double>();
  Sizes sizes = by_factor ? Sizes() : internal::for_each_axis("size", options.size, axes);
  Variable result = x;
  for (int axis = 0; axis < axes; ++axis) {
    if (by_factor) sizes.push_back(scaled_size(x.size(2 + axis), factors[axis]));
    result = internal::with_size_at_least(result, Size::min(x.size(2 + axis), sizes[axis]), 1,
                                          "the spatial sizes of the input and of the result must be at least 1.");
  }
  if (options.mode == Interpolation::kArea) {
    require(axes <= 2, "area interpolation takes 1 or 2 spatial axes, but the input is {}.", internal::type_name(x));
    return axes == 1 ? adaptive_avg_pool1d(result, sizes) : adaptive_avg_pool2d(result, sizes);
  }
  // The last axis is the slowest to gather along, so it goes first, while an image that grows is still small.
  for (int axis = axes - 1; axis >= 0; --axis) {
    const bool spaced = by_factor && !options.recompute_scale_factor;
    const Variable scale = spaced ? scale_of(x, 2 + axis, sizes[axis], factors[axis], options.mode) : Variable();
    result = internal::resize_axis(result, 2 + axis, {sizes[axis], scale}, resampling_of(options));
  }
  return fresh(result, x);
}

Variable pixel_shuffle(const Input& x, int64_t upscale_factor) {
  const ir::Site site("pixel_shuffle", x.location);
  require_shuffle(x, upscale_factor);
  const Size factor = upscale_factor;
  const Size channels = divided(x, -3, "channels", upscale_factor * upscale_factor);
  const Size height = x.size(-2);
  const Size width = x.size(-1);
  return regroup(x, {channels, factor, factor, height, width}, {0, 3, 1, 4, 2},
                 {channels, height * factor, width * factor});
}

Variable pixel_unshuffle(const Input& x, int64_t downscale_factor) {
  const ir::Site site("pixel_unshuffle", x.location);
  require_shuffle(x, downscale_factor);
  const Size factor = downscale_factor;
  const Size channels = x.size(-3);
  const Size height = divided(x, -2, "height", downscale_factor);
  const Size width = divided(x, -1, "width", downscale_factor);
  return regroup(x, {channels, height, factor, width, factor}, {0, 2, 4, 1, 3},
                 {channels * factor * factor, height, width});
}

}  // namespace refluent::nn
