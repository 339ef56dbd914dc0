#pragma once

#include "executor/executor.h"
#include "graph/ir.h"

namespace refluent::inspect {

/// The value that a run of `graph` would fetch. It is an error if that lies inside a block: `role`, such as "the loss",
/// says what it was meant for.
ir::Value* find_outer_value(ir::Graph& graph, const Fetch& fetch, std::string_view role);

}  // namespace refluent::inspect
