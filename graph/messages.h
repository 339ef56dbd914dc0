// How error messages speak of values.
#pragma once

#include "base/messages.h"
#include "graph/ir.h"

namespace refluent::ir {

/// Its first name, or "%12".
std::string name_of(const Value* value);
/// "'loss'" if it has a name, and otherwise "the result of sum at model.py:12".
std::string describe(const Value* value);
}  // namespace refluent::ir
