#pragma once

#include "graph/ir.h"

namespace refluent::passes {

/// Runs a large product, its log-softmax and all that follows from them row by row, gradients included, on a chunk of
/// the rows at a time. The logits of a language model are then never stored whole, and nothing is computed twice.
bool chunk_logits(ir::Graph& function);

}  // namespace refluent::passes
