#pragma once

#include <string>

#include "graph/ir.h"

namespace refluent::ir {

/// A block as `to_string(const Program&)` shows it, without the comments: its arguments, one line for each op, and its
/// results. A value with no name goes by its id.
std::string to_string(const Block& block);

}  // namespace refluent::ir
