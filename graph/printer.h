#pragma once

#include <string>

#include "graph/ir.h"

namespace refluent::ir {

/// A whole program, with its declarations, updates and outputs, and the calls that built it as comments.
std::string to_string(const Graph& graph);

/// A block as a program shows it, without the comments: its arguments, one line for each op, and its
/// results. A value with no name goes by its id.
std::string to_string(const Block& block);

}  // namespace refluent::ir
