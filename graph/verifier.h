#pragma once

#include "graph/ir.h"

namespace refluent::ir {

/// Throws an `Error` unless everything reachable from the root keeps the rules that the other layers rely on: a value
/// is defined once and before its uses, captures are exactly what blocks read, types follow from the type rules, and
/// the lists of inputs, parameters, outputs and gradients agree with the ops.
void verify(const Graph& graph);

}  // namespace refluent::ir
