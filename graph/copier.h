#pragma once

#include <unordered_map>

#include "graph/ir.h"

namespace refluent::ir {

/// Repeats the ops of a block elsewhere in its graph, noting what each copy repeats. A value that is not mapped stands
/// for itself.
class Copier {
 public:
  explicit Copier(Graph& graph) : graph_(graph) {}

  void map(const Value* from, Value* to) { copies_[from] = to; }
  Value* operator()(Value* value) const;
  Values operator()(const Values& values) const;

  /// Appends copies of the ops of `from` to the innermost open block, and returns the copies of its results.
  Values inline_block(const Block& from) { return copy_ops(from, graph_.open.back().block); }

 private:
  Values copy_ops(const Block& from, Block* to);

  Graph& graph_;
  std::unordered_map<const Value*, Value*> copies_;
};

}  // namespace refluent::ir
