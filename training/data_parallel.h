// Turns a program for one process into one that each rank runs on its part of the batch.
#pragma once

#include "graph/edits.h"
#include "training/objective.h"
#include "transforms/reduction.h"

namespace refluent::training {

/// This rank's part of a value of the whole batch, so that the parts add up to it. `share` is the float64 fraction of
/// the batch's rows that the rank has. With none, its part is zeros, whatever it computed.
Variable weighted(const Variable& x, const Variable& share, Reduction reduction);

/// True if the program has an all_reduce, and so sees to its own gradients.
bool communicates(const ir::Graph& graph);

/// Makes every rank store the same state after each step: by combining the gradients, and averaging running statistics.
/// It refuses a program in which something else would let ranks drift apart. Returns what now stands for each gradient.
ir::Replacements make_data_parallel(const Program& program, const Objective& objective, const Inputs& inputs,
                                    const Variable& share, std::optional<Reduction> declared);

}  // namespace refluent::training
