#pragma once

#include <cstdint>
#include <unordered_map>

#include "graph/ir.h"

namespace refluent::ir {

/// Repeats ops elsewhere in a graph. A value that is not mapped stands for itself.
class Copier {
 public:
  /// Whether each copy notes what it repeats, so that its gradient counts towards "original@GRAD".
  enum class Copies : uint8_t { kRecomputations, kIndependent };

  explicit Copier(Graph& graph, Copies kind = Copies::kRecomputations) : graph_(graph), kind_(kind) {}

  void map(const Value* from, Value* to) { copies_[from] = to; }
  Value* operator()(Value* value) const;
  Values operator()(const Values& values) const;

  /// Appends copies of the ops of `from` to the innermost open block, and returns the copies of its results.
  Values inline_block(const Block& from) { return copy_ops(from, graph_.open.back().block); }
  /// Appends a copy of one op, with its blocks, to `to`. In a test clone, the copy is not in training mode.
  Op* copy(const Op& op, Block* to);

 private:
  Values copy_ops(const Block& from, Block* to);

  Graph& graph_;
  Copies kind_;
  std::unordered_map<const Value*, Value*> copies_;
};

}  // namespace refluent::ir
