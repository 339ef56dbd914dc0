#include "control_flow/insert.h"

#include <algorithm>

namespace refluent::ir {

ptrdiff_t insert_ops(Graph& graph, Block& block, ptrdiff_t place, const std::function<Replacements()>& build) {
  for (Block* open = &block; open != graph.root(); open = open->parent) {
    graph.open.insert(graph.open.begin() + 1, {.block = open});
  }
  const ptrdiff_t end = std::ssize(block.ops);
  const Replacements replacements = build();
  graph.open.resize(1);
  for (ptrdiff_t i = place; i < end; ++i) replace_uses(*block.ops[i], replacements);
  replace(block.results, replacements);
  std::rotate(block.ops.begin() + place, block.ops.begin() + end, block.ops.end());
  for (Op* owner = block.owner; owner != nullptr; owner = owner->parent->owner) {
    owner->captures = free_values(owner->blocks);
  }
  return std::ssize(block.ops) - end;
}

ptrdiff_t place_after(const Op& op) { return std::ranges::find(op.parent->ops, &op) - op.parent->ops.begin() + 1; }

}  // namespace refluent::ir
