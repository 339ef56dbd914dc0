#pragma once

#include "graph/value_table.h"

namespace refluent::ir {

/// Tells a walk back from some targets where to stop: nothing that comes before all the inputs can depend on them.
///
/// Only the blocks know the order of their ops, since an op that is inserted has a later id than its users. So this
/// reads the open blocks backwards until it has met every input, a few ops for each question. It thus never costs more
/// than the walk itself, and the walk never much more than the ops since the first input.
class Horizon {
 public:
  Horizon(const Graph& graph, const Values& inputs)
      : graph_(graph), level_(graph.open.size() - 1), left_(graph.open.back().block->ops.size()) {
    for (const Value* input : inputs) is_input_[input] = true;
    missing_ = is_input_.keys().size();
  }

  /// True only if the value depends on no input. It may be false of such a value too.
  bool hides(const Value* value) {
    constexpr int kOpsForEachQuestion = 4;
    for (int i = 0; i < kOpsForEachQuestion && missing_ > 0; ++i) read_one_op();
    return missing_ == 0 && value->block->owner == nullptr && !is_read_.contains(value);
  }

 private:
  void read_one_op() {
    while (left_ == 0 && level_ > 0) left_ = graph_.open[--level_].block->ops.size();
    if (left_ == 0) return;
    for (const Value* output : graph_.open[level_].block->ops[--left_]->outputs) {
      is_read_[output] = true;
      if (is_input_.contains(output)) --missing_;
    }
  }

  const Graph& graph_;
  size_t level_;  // The open block that is being read,
  size_t left_;   // and how many of its ops are still to come.
  size_t missing_ = 0;
  ValueTable<bool> is_input_;
  ValueTable<bool> is_read_;
};

}  // namespace refluent::ir
