// The versions of a parameter while a program is built. A parameter is named by its place in `Graph::parameters`.
#pragma once

#include "graph/ir.h"

namespace refluent::ir {

/// The version that an op built now reads.
Value* newest_version(Graph& graph, size_t parameter);

/// Makes `version`, a value of the innermost open block, the newest.
void set_version(Graph& graph, size_t parameter, Value* version);

/// A parameter that a block assigned.
struct Assigned {
  Value* before = nullptr;  // Outside the block.
  Value* after = nullptr;   // Inside it.
  Op* read = nullptr;       // In a loop: the op through which a step reads the parameter.
};

/// Opens a block within the innermost open one.
Block* open_block(Graph& graph, bool is_loop);

/// Closes the innermost open block, and returns every parameter to its version from before the block.
std::map<size_t, Assigned> close_block(Graph& graph);

}  // namespace refluent::ir
