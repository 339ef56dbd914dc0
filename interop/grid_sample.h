#pragma once

#include <string>

#include "program/variable.h"

namespace refluent::importers {

/// Samples x[batch, channels, spatial...] at grid[batch, places..., axes], whose coordinates run from -1 to 1 and
/// start with the last axis. `padding` is "zeros", "border" or "reflection".
Variable grid_sample(const Variable& x, const Variable& grid, const std::string& mode, const std::string& padding,
                     bool align_corners);

}  // namespace refluent::importers
