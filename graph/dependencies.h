// Which values each value depends on, through blocks too. Pruning and the backward pass both walk these edges.
#pragma once

#include <functional>
#include <unordered_set>

#include "graph/ir.h"

namespace refluent::ir {

enum class Edge : uint8_t {
  kSmooth,    // A derivative passes.
  kDiscrete,  // The elements matter, but the result moves in jumps: floor, a comparison, an index, a flag.
  kStopped,   // Into stop_gradient.
  kShape,     // Only the shape matters.
  kAssigned,  // From the value that `assign` stores.
  kPrevious,  // From the version that `assign` replaces. A parameter's gradient is summed along it; a run ignores it.
  kTarget,    // From what a gradient is the gradient of. A run ignores it.
};

inline bool is_differentiable(Edge edge) { return edge == Edge::kSmooth || edge == Edge::kPrevious; }

/// Receives a source, and the op that leads from it.
using EdgeVisitor = std::function<void(Value* source, Edge edge, const Op& op)>;

/// Visits the direct sources of a value. An argument of a block that is still being built has none.
void for_each_source(const Value* value, const EdgeVisitor& visit);

/// `for_each_source` as derivatives see it: a call with a gradient block leads from its arguments, whatever its body
/// does. What that body captures is visited as kAssigned, since no derivative can follow it either.
void for_each_gradient_source(const Value* value, const EdgeVisitor& visit);

/// What a run must compute in order to give some values, which may lie inside blocks.
class Liveness {
 public:
  Liveness(const Graph& graph, const Values& wanted);

  bool contains(const Value* value) const { return values_[value->id]; }
  bool contains(const Op* op) const;
  /// Whether a loop needs its carry, for the next step or for its result.
  bool needs_carry(const Loop& loop, size_t i) const { return contains(loop.carry(i)) || contains(loop.last(i)); }

 private:
  std::vector<bool> values_;
  std::unordered_set<const Op*> enclosing_;
};

}  // namespace refluent::ir
