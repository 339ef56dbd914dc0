#pragma once

#include <functional>

#include "graph/edits.h"

namespace refluent::ir {

/// Builds ops at a place in a finished block, and makes the ops after them use the replacements that `build` returns.
/// They may read values from around the block, but assign no parameter. Returns how many ops the block gained.
ptrdiff_t insert_ops(Graph& graph, Block& block, ptrdiff_t place, const std::function<Replacements()>& build);

}  // namespace refluent::ir
