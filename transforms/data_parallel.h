// Turns a program for one process into one that each rank runs on its part of the batch.
#pragma once

#include <optional>
#include "graph/edits.h"
#include "transforms/reduction.h"

namespace refluent::transforms {

/// This rank's part of a value of the whole batch, so that the parts add up to it. `share` is the float64 fraction of
/// the batch's rows that the rank has. With none, its part is zeros, whatever it computed.
Variable weighted(const Variable& x, const Variable& share, Reduction reduction);

/// True if the program has an all_reduce, and so sees to its own gradients.
bool communicates(const ir::Graph& graph);

/// The gradients that the updates read, as opposed to those on the way to another gradient.
ir::Values applied_gradients(const ir::Graph& graph);

/// What ranks must agree on in a step.
struct SharedValues {
  /// Those of `applied_gradients`.
  ir::Values gradients;
  /// Values that the caller will combine itself, with `weighted`.
  ir::Values metrics;
  /// A loss that is known to be a mean over the rows, or null.
  const ir::Value* mean_loss = nullptr;
  /// The program `communicates`, other than through what the caller has added to it.
  bool is_by_hand = false;
  /// How the caller's user declares a reduction, for errors.
  std::string option = "--reduction ";
};

/// What lets one rank run several parts of a batch in turn, as if each were a rank's. Only the last run may commit.
struct Accumulation {
  /// A value of each part, and the input that takes its sum over some of the parts.
  struct Link {
    Variable input;
    Variable value;
  };
  /// The divisors of means. Their inputs take the sum over all of this rank's parts that have rows.
  std::vector<Link> totals;
  /// The gradients so far. Their inputs take zeros for the first part, and then what the part before gave.
  std::vector<Link> sums;
};

/// Makes every rank store the same state after each step: by combining the gradients, and averaging running statistics.
/// It refuses a program in which something else would let ranks drift apart. Returns what now stands for each gradient.
ir::Replacements make_data_parallel(const Program& program, const SharedValues& shared, const Inputs& inputs,
                                    const Variable& share, std::optional<Reduction> declared,
                                    Accumulation* accumulation = nullptr);

}  // namespace refluent::transforms
