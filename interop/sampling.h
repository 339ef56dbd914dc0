// Reading images between their pixels.
#pragma once

#include "interop/lowering.h"

namespace refluent::importers {

/// The choices are spelled as ONNX's Resize spells them. One more for `coordinates`, "by_ratio", is "asymmetric" with a
/// product in place of its division, which rounds differently. And "align_unrounded_corners" puts the last corner
/// of a shrunken axis at its size before rounding.
struct Resampling {
  std::string mode = "nearest";
  std::string coordinates = "half_pixel";
  std::string rounding = "round_prefer_floor";
  double cubic_coefficient = -0.75;
  bool excludes_outside = false;
  bool antialias = false;
  double extrapolation = 0;
};

/// How one axis changes.
struct AxisResize {
  Size size;
  /// A float32 scalar. By default, the new size over the old.
  Variable scale = {};
  /// For "tf_crop_and_resize": the part to keep, as fractions.
  Variable start = {}, end = {};
};

/// floor(size * scale).
Size scaled_size(Facts& facts, const Size& size, const Variable& scale);

Variable resize_axis(Facts& facts, const Variable& x, int axis, const AxisResize& change, const Resampling& how);

/// Samples x[batch, channels, spatial...] at grid[batch, places..., axes], whose coordinates run from -1 to 1 and
/// start with the last axis. `padding` is "zeros", "border" or "reflection".
Variable grid_sample(const Variable& x, const Variable& grid, const std::string& mode, const std::string& padding,
                     bool align_corners);

}  // namespace refluent::importers
