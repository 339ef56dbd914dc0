#include "control_flow/insert.h"

#include <algorithm>

namespace refluent::ir {

ptrdiff_t insert_ops(Graph& graph, Block& block, ptrdiff_t place, const std::function<Replacements()>& build) {
  for (Block* open = &block; open != graph.root(); open = open->parent) {
    graph.open.insert(graph.open.begin() + 1, {.block = open});
  }
  const ptrdiff_t added = insert(block, place, build);
  graph.open.resize(1);
  return added;
}

}  // namespace refluent::ir
