#include "interop/grid_sample.h"

#include "nn/grid_sample.h"

namespace refluent::importers {

Variable grid_sample(const Variable& x, const Variable& grid, const std::string& mode, const std::string& padding,
                     bool align_corners) {
  nn::GridSampleOptions options{.align_corners = align_corners};
  if (mode == "nearest") options.mode = nn::Interpolation::kNearest;
  if (mode.ends_with("cubic")) options.mode = nn::Interpolation::kCubic;
  if (padding == "border") options.padding_mode = nn::GridPadding::kBorder;
  if (padding == "reflection") options.padding_mode = nn::GridPadding::kReflection;
  return nn::grid_sample(x, grid, options);
}

}  // namespace refluent::importers
