#pragma once

#include "nn/per_axis.h"
#include "program/variable.h"

namespace refluent::nn {

enum class Interpolation : uint8_t {
  kNearest,       // Rounds each place down.
  kNearestExact,  // Takes the pixel whose centre is nearest.
  kLinear,        // Along every spatial axis, so bilinear on images.
  kArea,          // Adaptive average pooling.
  kCubic,         // Along every spatial axis, so bicubic on images.
};

struct InterpolateOptions {
  /// Give either the new sizes, or factors by which to multiply the old ones before rounding down.
  PerAxis<Size> size = {};
  PerAxis<double> scale_factor = {};
  Interpolation mode = Interpolation::kNearest;
  /// For kLinear and kCubic: lines up the centres of the corner pixels, not their outer edges.
  bool align_corners = false;
  /// Spaces the samples by the ratio of the sizes, not by `scale_factor`.
  bool recompute_scale_factor = false;
  /// For kLinear and kCubic: averages over the pixels that a smaller image drops, as Pillow does.
  bool antialias = false;
};

/// Resizes the spatial axes of x[batch, channels, spatial...].
Variable interpolate(const Input& x, const InterpolateOptions& options);

/// Rearranges [..., channels * r * r, height, width] into [..., channels, height * r, width * r].
Variable pixel_shuffle(const Input& x, int64_t upscale_factor);
/// Undoes `pixel_shuffle`.
Variable pixel_unshuffle(const Input& x, int64_t downscale_factor);

}  // namespace refluent::nn
