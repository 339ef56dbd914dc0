#pragma once

#include "graph/symbols.h"
#include "passes/index_ranges.h"
#include "passes/op_set.h"

namespace refluent::passes {

/// Appends ops to a function. On the way each is folded or simplified if it can be, merged with an equal op, and placed
/// outside every loop that it does not depend on.
class Emitter {
 public:
  /// Ops go to the end of `block`, and never further out.
  Emitter(ir::Graph& graph, ir::Block* block, bool simplifies = true);

  ir::Values emit_all(ir::OpKind kind, ir::Values inputs, ir::Attributes attributes = {});
  /// For an op of one result.
  ir::Value* emit(ir::OpKind kind, ir::Values inputs, ir::Attributes attributes = {}) {
    return emit_all(kind, std::move(inputs), std::move(attributes)).front();
  }
  ir::Value* constant(const Array& value) { return emit(ir::OpKind::kConstant, {}, {{"value", value}}); }
  ir::Value* number(double value, DType dtype) { return constant(Array::scalar(value).astype(dtype)); }
  /// A size as an int64 scalar.
  ir::Value* size(int64_t size);
  ir::Value* zeros(const ir::Type& type) { return broadcast(number(0, type.dtype), type.shape); }
  ir::Value* broadcast(ir::Value* x, const Shape& shape) {
    return emit(ir::OpKind::kBroadcastTo, {x}, {{"sizes", shape}});
  }
  ir::Value* reshape(ir::Value* x, const Shape& shape) { return emit(ir::OpKind::kReshape, {x}, {{"sizes", shape}}); }
  ir::Value* permute(ir::Value* x, const ir::Integers& axes) {
    return emit(ir::OpKind::kPermute, {x}, {{"axes", axes}});
  }
  /// Swaps the last two axes.
  ir::Value* transpose(ir::Value* x);

  enum class Runs : uint8_t { kPerhapsOnce, kPerhapsOften, kSurelyOften };
  ir::Block* enter(Runs runs);
  void leave() { scopes_.pop_back(); }
  ir::Block* block() const { return scopes_.back().block; }

  ir::Symbols& symbols() const { return symbols_of(graph_); }

  IndexRanges& ranges() { return ranges_; }

  /// The call that the next ops come from.
  std::shared_ptr<const ir::Source> source;

 private:
  struct Scope {
    ir::Block* block;
    Runs runs;
    OpSet ops = {};
  };

  Scope& home(const ir::Op& op);

  ir::Graph& graph_;
  bool simplifies_;
  IndexRanges ranges_;
  std::vector<Scope> scopes_;
};

}  // namespace refluent::passes
