#include "nn/resampling.h"

#include <array>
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

bool blends(Interpolation mode) { return mode == Interpolation::kLinear || mode == Interpolation::kCubic; }

internal::Resampling resampling_of(const InterpolateOptions& options) {
  using enum internal::Coordinates;
  if (blends(options.mode)) {
    return {.filter = options.mode == Interpolation::kCubic ? internal::Filter::kCubic : internal::Filter::kLinear,
            .coordinates = options.align_corners && !options.antialias ? kAlignCorners : kHalfPixel,
            .multiplies = true,
            .cubic_coefficient = options.antialias ? -0.5 : -0.75,
            .excludes_outside = options.antialias,
            .antialias = options.antialias};
  }
  return {.coordinates = options.mode == Interpolation::kNearest ? kAsymmetric : kCentres, .multiplies = true};
}

/// The scale that spaces the samples of an axis, or nothing for the ratio of the sizes.
Variable scale_of(const Variable& x, int axis, const Size& count, std::optional<double> factor,
                  const InterpolateOptions& options) {
  const Program program = x.program();
  const Size size = x.size(axis);
  if (options.align_corners && options.antialias) {  // PyTorch then takes only the spacing from the corners.
    const auto gaps = [&](const Size& pixels) { return astype((pixels - 1).in(program), DType::kFloat64); };
    return where(gaps(count) > 0, gaps(count) / gaps(size), std::numeric_limits<double>::infinity());
  }
  if (!factor || options.align_corners) return {};
  // These copy an axis whose size stays, whatever the factor.
  const bool copies = options.mode == Interpolation::kLinear || options.antialias;
  const bool stays = copies && size.known() && size.known() == count.known();
  Variable scale = ir::scalar(program, stays ? 1 : *factor, DType::kFloat64);
  return copies && !size.known() ? where(count.in(program) == size.scalar(), 1, scale) : scale;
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
  require(!options.align_corners || blends(options.mode), "align_corners is only for linear and cubic modes.");
  require(!options.antialias || blends(options.mode), "antialias is only for linear and cubic modes.");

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
    constexpr std::array kPools = {adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d};
    return kPools.at(axes - 1)(result, sizes);
  }
  // The last axis is the slowest to gather along, so it goes first, while an image that grows is still small.
  for (int axis = axes - 1; axis >= 0; --axis) {
    const bool spaced = by_factor && !options.recompute_scale_factor;
    const Variable scale =
        scale_of(x, 2 + axis, sizes[axis], spaced ? std::optional(factors[axis]) : std::nullopt, options);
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
