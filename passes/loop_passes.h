// Passes that leave in a loop only the ops on a carry's cycle. Each edits a function in place, and says if it did.
#pragma once

#include "graph/ir.h"

namespace refluent::passes {

// `compiles_loops` says that the device runs a loop of passes/small_loops.h as machine code, in which a tiny op or
// product costs less than storing its operands would.

/// Makes one loop of two that take the same steps and compute some carry alike.
bool merge_loops(ir::Graph& function);

/// Where a gradient loop repeats a costly op of its forward loop, stacks the forward value and reads that instead.
bool keep_residuals(ir::Graph& function);

/// Turns a carry that only adds up a product at each step into one product after the loop.
bool merge_accumulations(ir::Graph& function, bool compiles_loops);

/// Moves products that only feed the stacked outputs to after the loop.
bool sink_outputs(ir::Graph& function, bool compiles_loops);

/// Moves products that depend only on the sequences to before the loop.
bool hoist_inputs(ir::Graph& function, bool compiles_loops);

/// Turns `concat(x, h) @ w` in a loop into `x @ w[:n] + h @ w[n:]`, if only `h` depends on a carry.
bool split_products(ir::Graph& function, bool compiles_loops);

/// Where a stacked output is only summed over the steps, adds it up in a carry instead of storing it.
bool sum_in_loops(ir::Graph& function);

}  // namespace refluent::passes
