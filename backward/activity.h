#pragma once

#include <functional>
#include <vector>

#include "backward/hazards.h"
#include "graph/value_table.h"

namespace refluent::ir {

/// A value where paths begin, and what lies behind it.
struct Origin {
  Value* value = nullptr;
  Hazard hazard = Hazard::kNone;
};

using Origins = std::vector<Origin>;

/// The values on differentiable paths from some inputs to the targets, inside blocks too.
class Activity {
 public:
  /// Through every open block.
  Activity(const Graph& graph, const Values& targets, const Values& inputs);
  /// Through one open block. Paths go no further back than the values that it reads from outside.
  Activity(const Block& block, const Values& targets, const Origins& inputs);

  bool contains(const Value* value) const { return hazards_.contains(value); }
  /// kNone for a value that is not active.
  Hazard hazard(const Value* value) const;

  /// The ops of those blocks that have an active result, each after the ops that it reads.
  const std::vector<Op*>& ops() const { return ops_; }

 private:
  void spread(const Values& targets, const Origins& inputs, const std::function<bool(const Value*)>& is_leaf);
  void list_ops(const std::vector<const Block*>& blocks);

  ValueTable<Hazard> hazards_;
  std::vector<Op*> ops_;
};

}  // namespace refluent::ir
