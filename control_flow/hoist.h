#pragma once

#include <string_view>

#include "graph/ir.h"

namespace refluent::ir {

/// Moves the ops that compute `value` out of a loop that is being built, to just before it, and returns the value as
/// seen from there. It is an error, which calls the value by its `role`, if it depends on the step.
Value* hoist(const OpenBlock& loop, Value* value, std::string_view role);

}  // namespace refluent::ir
