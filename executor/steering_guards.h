// A comparison turns a NaN into false, so a NaN can end a loop or choose a branch and leave no trace in any result.
#pragma once

#include <unordered_set>

#include "graph/ir.h"

namespace refluent::execution {

/// The sources of guards' ops. Each is a copy of that of the loop or the branch that is steered.
using Guards = std::unordered_set<const ir::Source*>;

/// Adds a kCheck to each flag and length of a branch or a loop, which fails if a NaN decided it. The condition is a
/// kEqual on floats that hold that very NaN. What `isnan`, `isinf` and `isfinite` give is not decided by a NaN in that
/// sense, nor is a logical "and" or "or" that its other operand settles.
Guards guard_steering(ir::Graph& graph);

}  // namespace refluent::execution
