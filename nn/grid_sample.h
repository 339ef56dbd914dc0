#pragma once

#include "nn/resampling.h"

namespace refluent::nn {

/// What lies beyond an image's edge.
enum class GridPadding : uint8_t { kZeros, kBorder, kReflection };

struct GridSampleOptions {
  /// kLinear, kCubic or kNearest.
  Interpolation mode = Interpolation::kLinear;
  GridPadding padding_mode = GridPadding::kZeros;
  /// Puts -1 and 1 at the centres of the corner pixels, not at their outer edges.
  bool align_corners = false;
};

/// Samples x[batch, channels, 1 to 3 spatial axes] at grid[batch, places..., axes], whose coordinates run from -1 to 1
/// and start with the last axis.
Variable grid_sample(const Input& x, const Variable& grid, const GridSampleOptions& options = {});

}  // namespace refluent::nn
