#pragma once

#include "graph/ir.h"

namespace refluent::execution {

/// Whether the op can join a plan before anything has run. Every size in it must be known, with one exception: a loop
/// may take as many steps as the run tells it, and the stacks of such a loop may be other loops' sequences.
bool is_plannable(const ir::Op& op);

}  // namespace refluent::execution
