// Changes to ops that have been built.
#pragma once

#include <unordered_map>

#include "graph/ir.h"

namespace refluent::ir {

using Replacements = std::unordered_map<const Value*, Value*>;

void replace(Values& values, const Replacements& replacements);
/// Also within blocks, whose owners' captures it keeps true.
void replace_uses(Op& op, const Replacements& replacements);
void replace_uses(Block& block, const Replacements& replacements);

/// The loop's output that stacks a value of its body, which is added if there is none.
Value* stack_of(Graph& graph, Op& loop, Value* value);

}  // namespace refluent::ir
