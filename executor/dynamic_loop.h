#pragma once

#include "executor/context.h"

namespace refluent::execution {

/// Gives the results of a loop's body from its arguments.
using BodyRunner = std::function<Arrays(Arrays arguments)>;

/// Runs a loop step by step on whole arrays, whatever sizes its body makes. An input or result that is not valid is one
/// that nothing needs. The captures are used only to tell the sizes of what a loop of no steps would have stacked.
Arrays run_dynamic_loop(Context& context, const ir::Graph& graph, const ir::Op& op, const Arrays& inputs,
                        const Arrays& captures, const std::vector<bool>& wanted, const BodyRunner& body);

/// The arrays, which must have one shape and lie on one side, along a new axis 0.
Array stack(Context& context, const Arrays& steps);

}  // namespace refluent::execution
