// Resizes one axis of an array, for `interpolate` and for the importers. The choices are those of ONNX's Resize.
#pragma once

#include "program/variable.h"

namespace refluent::nn::internal {

enum class Filter : uint8_t { kNearest, kLinear, kCubic };

/// Where new pixel i lies among the old ones.
enum class Coordinates : uint8_t {
  kAsymmetric,             // i / scale
  kCentres,                // (i + 1/2) / scale
  kHalfPixel,              // (i + 1/2) / scale - 1/2
  kHalfPixelOrFirst,       // The same, but 0 if there is only one.
  kHalfPixelSymmetric,     // The same, but what rounding took from the size is shared by both ends.
  kAlignCorners,           // The first and the last lie on the old first and last.
  kAlignUnroundedCorners,  // The same, but a shrunken axis ends at its size before rounding.
  kCrop,                   // The first and the last lie on the ends of a region.
};

/// Which pixel is the nearest.
enum class Rounding : uint8_t { kDown, kUp, kHalfDown, kHalfUp };

struct Resampling {
  Filter filter = Filter::kNearest;
  Coordinates coordinates = Coordinates::kHalfPixel;
  Rounding rounding = Rounding::kDown;
  /// Multiplies by 1 / scale in place of dividing, as PyTorch and Paddle do. That may round to another pixel.
  bool multiplies = false;
  double cubic_coefficient = -0.75;
  bool excludes_outside = false;
  bool antialias = false;
  /// For kCrop: the value beyond the old pixels.
  double extrapolation = 0;
};

/// How one axis changes.
struct AxisResize {
  Size size;
  /// A float scalar. By default, the new size over the old.
  Variable scale = {};
  /// For kCrop: the part to keep, as fractions.
  Variable start = {}, end = {};
};

/// It may give `x` itself. A pixel whose weight is zero has no say in the result, even if it is NaN.
Variable resize_axis(const Variable& x, int axis, const AxisResize& change, const Resampling& how);

/// The weight of a pixel at this distance, which is not negative, in Keys' cubic convolution.
Variable cubic_weight(const Variable& distance, double coefficient);

/// Whole numbers as int64 places, held within an axis of this size.
Variable clamped_indices(const Variable& places, const Size& size);

}  // namespace refluent::nn::internal
