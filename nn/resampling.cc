#include "nn/resampling.h"

#include <cmath>
#include <limits>

#include "nn/adaptive_pooling.h"
#include "nn/arguments.h"
#include "nn/building.h"
#include "ops/ops.h"

namespace refluent::nn {
namespace {

using internal::as_float;
using internal::require;

Size scaled_size(const Size& size, double factor) {
  require(factor > 0 && factor <= std::numeric_limits<int32_t>::max(),
          "scale_factor is {}, but must be positive and not huge.", factor);
  const std::optional<int64_t> known = size.known();
  if (known) return Array::scalar(static_cast<double>(*known) * factor).item<int64_t>();
  return astype(astype(size.scalar(), DType::kFloat64) * factor, DType::kInt64);
}

/// Resizes one axis. Samples are 1 / `factor` apart if that is given, and otherwise spread over the whole axis.
Variable resize_axis(const Variable& x, int axis, const Size& count, std::optional<double> factor,
                     const InterpolateOptions& options) {
  const Program program = x.program();
  const Size size = x.size(axis);
  // The nearest pixel is found in float32, as PyTorch finds it, and so is the same one in either precision.
  const DType dtype = options.mode == Interpolation::kLinear ? x.dtype() : DType::kFloat32;
  const auto ratio = [&](const Size& a, const Size& b) {
    return as_float(program, a, dtype) / as_float(program, b, dtype);
  };
  const Variable steps = astype(arange(program, count), dtype);
  const Variable spacing = factor ? ir::scalar(program, 1 / *factor, dtype) : ratio(size, count);
  const Variable last = (size - 1).in(program);
  const auto pixel_at = [&](const Variable& places) { return minimum(astype(places, DType::kInt64), last); };
  if (options.mode == Interpolation::kNearest) return take(x, pixel_at(steps * spacing), axis);
  if (options.mode == Interpolation::kNearestExact) return take(x, pixel_at((steps + 0.5) * spacing), axis);

  const Variable places =
      options.align_corners ? steps * ratio(size - 1, Size::max(count - 1, 1))
                            : where(count.in(program) == size.in(program), steps, relu((steps + 0.5) * spacing - 0.5));
  const Variable low = pixel_at(places);
  const Variable share = along(minimum(places - astype(low, dtype), 1), axis, x.rank());
  return take(x, low, axis) * (1 - share) + take(x, minimum(low + 1, last), axis) * share;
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
    result = resize_axis(result, 2 + axis, sizes[axis], spaced ? std::optional(factors[axis]) : std::nullopt, options);
  }
  return result;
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
