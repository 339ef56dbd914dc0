#include "nn/resize.h"

#include <cmath>
#include <limits>

#include "nn/arguments.h"
#include "ops/narrow.h"
#include "ops/ops.h"
#include "ops/support.h"

namespace refluent::nn::internal {
namespace {

using enum Coordinates;

/// The scale, if it is known while the program is built.
std::optional<double> known_scale(const Size& size, const AxisResize& change) {
  if (change.scale.valid()) {
    const Array* constant = ops::constant_of(change.scale);
    return constant != nullptr ? std::optional(constant->item<double>()) : std::nullopt;
  }
  const std::optional<int64_t> before = size.known();
  const std::optional<int64_t> after = change.size.known();
  if (!before || !after || *before == 0) return std::nullopt;
  return static_cast<double>(*after) / static_cast<double>(*before);
}

/// Whether resizing by this scale only repeats each pixel.
bool repeats(double scale, const Resampling& how) {
  const bool is_whole = scale == std::floor(scale) && scale >= 1 && scale <= std::numeric_limits<int32_t>::max();
  if (how.filter != Filter::kNearest || !is_whole) return false;
  if (how.rounding == Rounding::kDown) {
    const bool falls_short = how.multiplies && static_cast<float>(1 / scale) * scale < 1;
    return how.coordinates == kCentres || (how.coordinates == kAsymmetric && !falls_short);
  }
  return how.rounding != Rounding::kUp && (how.coordinates == kHalfPixel || how.coordinates == kHalfPixelOrFirst);
}

/// The two sizes and the scale, as scalars of the type that places are found in.
struct Geometry {
  Geometry(const Program& program, const Size& old_size, const AxisResize& change, DType dtype)
      : size(cast(program, to_operand(old_size), dtype)),
        count(cast(program, to_operand(change.size), dtype)),
        scale(change.scale.valid() ? cast(change.scale, dtype) : count / size) {}

  Variable size, count, scale;
};

/// Where each new pixel lies among the old ones.
Variable source_places(const Geometry& geometry, const AxisResize& change, const Resampling& how) {
  const auto& [size, count, scale] = geometry;
  const DType dtype = scale.dtype();
  const Variable steps = cast(iota(scale.program(), change.size), dtype);
  const Variable exact_count = change.scale.valid() ? size * scale : count;
  const auto unscaled = [&](const Variable& places) {
    if (!how.multiplies) return places / geometry.scale;
    if (!change.scale.valid()) return places * (geometry.size / geometry.count);
    return places * cast(1 / cast(change.scale, DType::kFloat64), dtype);
  };
  const auto between_corners = [&](const Variable& span) {
    return where(span > 1, steps * (geometry.size - 1) / (span - 1), 0);
  };
  switch (how.coordinates) {
    case kAsymmetric:
      return unscaled(steps);
    case kCentres:
      return unscaled(steps + 0.5);
    case kHalfPixel:
      return unscaled(steps + 0.5) - 0.5;
    case kHalfPixelOrFirst:
      return where(count > 1, unscaled(steps + 0.5) - 0.5, 0);
    case kHalfPixelSymmetric:
      return unscaled(steps + 0.5) - 0.5 + size / 2 * (1 - count / exact_count);
    case kAlignCorners:
      return between_corners(count);
    case kAlignUnroundedCorners:
      return between_corners(where(scale < 1, exact_count, count));
    case kCrop:
      break;
  }
  require(change.start.valid(), "cropping needs a region.");
  const Variable start = cast(change.start, dtype) * (size - 1);
  const Variable length = cast(change.end, dtype) * (size - 1) - start;
  return start + where(exact_count > 1, steps * length / (exact_count - 1), length / 2);
}

Variable rounded(const Variable& places, Rounding rule) {
  if (rule == Rounding::kDown) return floor(places);
  if (rule == Rounding::kUp) return ceil(places);
  return rule == Rounding::kHalfUp ? floor(places + 0.5) : ceil(places - 0.5);
}

Variable interpolated(const Variable& x, int axis, Variable places, const Geometry& geometry, const Resampling& how) {
  const bool cubic = how.filter == Filter::kCubic;
  const int reach = cubic ? 2 : 1;
  // Beyond an end both taps would be the same pixel, and their weights would only round it.
  if (!cubic && !how.antialias) places = clip(places, {.min = 0, .max = geometry.size - 1});
  // Antialiasing stretches the filter over the pixels that a smaller image drops.
  const Variable shrink = how.antialias ? minimum(geometry.scale, 1) : Variable();
  const Size radius = how.antialias ? Size(astype(ceil(reach / shrink), DType::kInt64)) : Size(reach);
  const Variable offsets = cast(iota(x.program(), radius * 2) - to_operand(radius - 1), places.dtype());
  const Variable pixels = floor(places) + expand_dims(offsets, 1);  // [tap, place]
  const Variable distances = how.antialias ? abs(pixels - places) * shrink : abs(pixels - places);
  Variable weights = cubic ? cubic_weight(distances, how.cubic_coefficient) : relu(1 - distances);
  if (how.excludes_outside) weights = where((pixels >= 0) & (pixels < geometry.size), weights, 0);
  if (how.excludes_outside || how.antialias) weights = weights / sum(weights, {.axis = 0});

  const auto parts = [&](const Variable& indices, const Variable& shares) {
    const Variable placed = along(shares, axis, x.rank());
    return where(placed == 0, 0, take(x, indices, axis)) * placed;
  };
  const Variable indices = clamped_indices(pixels, x.size(axis));
  if (how.antialias) return sum(parts(indices, weights), {.axis = axis});
  Variable result = parts(index(indices, {0}), index(weights, {0}));
  for (int tap = 1; tap < 2 * reach; ++tap) result += parts(index(indices, {tap}), index(weights, {tap}));
  return result;
}

}  // namespace

Variable resize_axis(const Variable& x, int axis, const AxisResize& change, const Resampling& how) {
  const bool nearest = how.filter == Filter::kNearest;
  const bool crops = how.coordinates == kCrop;
  require(nearest || is_float(x.dtype()), "only floats can be interpolated.");
  if (const std::optional<double> scale = known_scale(x.size(axis), change); scale && !crops) {
    if (*scale == 1) return x;
    if (repeats(*scale, how)) return repeat(x, static_cast<int64_t>(*scale), axis);
  }
  // A narrow type could not tell the places apart.
  if (!nearest && is_narrow(x.dtype())) return cast(resize_axis(at_least_float32(x), axis, change, how), x.dtype());
  // The nearest pixel is found in float32, as PyTorch finds it, and so is the same one in either precision.
  const Geometry geometry(x.program(), x.size(axis), change, nearest ? DType::kFloat32 : x.dtype());
  const Variable places = source_places(geometry, change, how);
  Variable result = nearest ? take(x, clamped_indices(rounded(places, how.rounding), x.size(axis)), axis)
                            : interpolated(x, axis, places, geometry, how);
  if (!crops) return result;
  const Variable inside = (places >= 0) & (places <= geometry.size - 1);
  return where(along(inside, axis, x.rank()), result, ir::scalar(x.program(), how.extrapolation, x.dtype()));
}

Variable cubic_weight(const Variable& distance, double coefficient) {
  // In factors, so that it is exactly zero at the other pixels.
  const Variable near = (distance - 1) * ((distance * (coefficient + 2) - 1) * distance - 1);
  const Variable far = (distance - 1) * square(distance - 2) * coefficient;
  return where(distance <= 1, near, where(distance < 2, far, 0));
}

Variable clamped_indices(const Variable& places, const Size& size) {
  return clip(astype(places, DType::kInt64), {.min = 0, .max = to_operand(size - 1)});
}

}  // namespace refluent::nn::internal
