#pragma once

#include <string>

#include "graph/ir.h"

namespace refluent::ir {

/// A whole program, with its declarations, updates and outputs, and the calls that built it as comments.
std::string to_string(const Graph& graph);

/// A block as a program shows it, without the comments: its arguments, one line for each op, and its
/// results. A value with no name goes by its id.
std::string to_string(const Block& block);

/// The same, with constants in full, and values numbered as they appear. Blocks that were built in different ways, but
/// are alike, give one text, and graph/parser.h reads it back.
std::string to_canonical_string(const Block& block);

}  // namespace refluent::ir
