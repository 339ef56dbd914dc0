#pragma once

#include <unordered_map>

#include "graph/ir.h"

namespace refluent::ir {

/// Repeats the ops of a block elsewhere in its graph. A value that is not mapped stands for itself.
class Copier {
 public:
  /// If `traced`, each copy remembers the value that it repeats.
  explicit Copier(Graph& graph, bool traced = true) : graph_(graph), traced_(traced) {}

  void map(const Value* from, Value* to) { copies_[from] = to; }
  Value* operator()(Value* value) const;
  Values operator()(const Values& values) const;

  /// Appends copies of the ops of `from` to the innermost open block, and returns the copies of its results.
  Values inline_block(const Block& from) { return copy_ops(from, graph_.open.back().block); }

 private:
  Values copy_ops(const Block& from, Block* to);

  Graph& graph_;
  bool traced_;
  std::unordered_map<const Value*, Value*> copies_;
};

}  // namespace refluent::ir
