#pragma once

#include "graph/ir.h"

namespace refluent::passes {

bool has_unsigned_types(const ir::Graph& graph);

/// Gives each unsigned value the signed type of its size, with the same bits, so that no other pass and no device need
/// know of unsigned types. Values keep their ids.
void remove_unsigned_types(ir::Graph& graph);

}  // namespace refluent::passes
