#pragma once

#include "graph/ir.h"

namespace refluent::passes {

/// Computes a large elementwise result again where it is read much later, as by a gradient, if that keeps less in
/// memory meanwhile. An activation function then keeps its argument, and none of its steps.
bool repeat_elementwise(ir::Graph& function);

}  // namespace refluent::passes
