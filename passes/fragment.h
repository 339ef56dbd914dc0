#pragma once

#include <memory>
#include <optional>
#include <unordered_set>

#include "graph/ir.h"

namespace refluent::passes {

/// Some ops of one block, taken as a function. Whatever they read and do not define is among the arguments.
struct Fragment {
  const ir::Graph* graph = nullptr;
  std::vector<ir::Op*> ops;
  ir::Values arguments;
  ir::Values results;
  /// Arguments, carries, and outputs of branches and loops, each with another of the same op that is sure to equal it.
  /// Ops read that other instead. A result that is such an argument stays that argument.
  std::unordered_map<const ir::Value*, const ir::Value*> twins = {};
};

/// A block as a function of its arguments, followed by its owner's captures.
Fragment fragment_of(const ir::Graph& graph, const ir::Block& block);

/// What is known of an argument when a fragment is planned.
struct Fact {
  ir::Type type;
  Array value = {};                              // Valid only for an argument that decides a size.
  std::optional<int64_t> symbol = std::nullopt;  // In place of `value`, for an integer scalar.
};

/// Whether the op is a kSlice or a kUnslice whose start is an operand.
bool starts_at_run_time(const ir::Op& op);

/// The small integer and bool values that the fragment's sizes are computed from, back to its arguments. The start
/// of a slice is no size: it can stay a value of the run.
std::unordered_set<const ir::Value*> size_deciders(const Fragment& fragment);

/// A graph of its own, whose root block has arguments and results. Passes work on these, never on a program.
using Function = std::unique_ptr<ir::Graph>;

}  // namespace refluent::passes
