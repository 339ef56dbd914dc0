#pragma once

#include <string>

#include "executor/executor.h"
#include "graph/ir.h"

namespace refluent::inspect {

/// Computes values of the program, the same ones at each call.
using Evaluate = std::function<std::vector<Fetched>(const std::vector<const ir::Value*>&)>;

/// For each parameter, whose gradient is all zeros, the ops at which it became so. The graph's `gradients` must be
/// those of one pass from `loss`, with one entry for each value.
std::vector<std::string> explain_zeros(const ir::Graph& graph, ir::Value* loss, const ir::Values& parameters,
                                       const Evaluate& evaluate);

}  // namespace refluent::inspect
