#pragma once

#include <string>

#include "program/variable.h"

namespace refluent::importers {

/// `nn::grid_sample`, with its options as model files spell them.
Variable grid_sample(const Variable& x, const Variable& grid, const std::string& mode, const std::string& padding,
                     bool align_corners);

}  // namespace refluent::importers
