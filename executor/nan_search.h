#pragma once

#include "executor/context.h"
#include "executor/steering_guards.h"

namespace refluent::execution {

bool has_nan(const Array& array);

/// Runs the program again, op by op, and throws an error about the first op that made a NaN which fails a guard or
/// reaches one of the `wanted` values, or else about a feed that holds one. An op's NaN that is masked on the way, as
/// in the unselected side of a `where`, is not blamed.
[[noreturn]] void blame_first_nan(Context& context, const ir::Graph& graph, const Guards& guards,
                                  const ir::Values& wanted, const ir::Values& given, const Arrays& arguments);

}  // namespace refluent::execution
