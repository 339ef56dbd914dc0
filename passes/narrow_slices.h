#pragma once

#include "graph/ir.h"

namespace refluent::passes {

/// Where only a slice of an elementwise result is used, computes only that, so that it can fuse with what reads it.
bool narrow_slices(ir::Graph& function);

}  // namespace refluent::passes
