#include "passes/narrow_slices.h"

#include <ranges>

#include "graph/edits.h"
#include "graph/op_table.h"
#include "passes/emitter.h"
#include "passes/simplify.h"

namespace refluent::passes {
namespace {

using ir::Op;
using ir::Value;
using enum ir::OpKind;

class Narrowing {
 public:
  Narrowing(ir::Graph& function, ir::Block& block, const ir::Uses& uses)
      : block_(block), uses_(uses), emitter_(function, &block) {}

  /// What replaces the result of the op, or null.
  Value* replacement(const Op& op) {
    if (op.kind != kSlice || made_by(op.output(), kSlice) == nullptr || ir::has_no_elements(op.output()->type.shape))
      return nullptr;
    // The last of a chain of slices takes them all.
    const std::span<const Op* const> readers = uses_.of(op.output());
    if (readers.size() == 1 && readers[0] != nullptr && readers[0]->kind == kSlice && readers[0]->parent == &block_)
      return nullptr;
    slices_ = {&op};
    Value* whole = op.inputs[0];
    for (; is_private(whole) && whole->op->kind == kSlice; whole = whole->op->inputs[0]) slices_.push_back(whole->op);
    return can_narrow(whole) ? narrowed(whole, whole->type.shape, 0) : nullptr;
  }

 private:
  bool is_private(const Value* value) const {
    return value->block == &block_ && value->op != nullptr && made_by(value, value->op->kind) != nullptr &&
           uses_.count(value) == 1;
  }
  bool can_narrow(const Value* value) const { return is_private(value) && ir::is_elementwise(value->op->kind); }

  Value* narrowed(Value* value, const Shape& shape, int depth) {
    constexpr int kMostDepth = 32;
    if (ir::has_one_element(value->type.shape)) return value;
    if (depth < kMostDepth && can_narrow(value) && value->type.shape == shape) {
      ir::Values operands;
      for (Value* input : value->op->inputs) operands.push_back(narrowed(input, shape, depth + 1));
      emitter_.source = value->op->source;
      return emitter_.emit(value->op->kind, operands, value->op->attributes);
    }
    emitter_.source = slices_[0]->source;
    value = emitter_.broadcast(value, shape);
    for (const Op* slice : std::views::reverse(slices_)) value = emitter_.emit(kSlice, {value}, slice->attributes);
    return value;
  }

  const ir::Block& block_;
  const ir::Uses& uses_;
  Emitter emitter_;
  std::vector<const Op*> slices_;  // The last first.
};

bool narrow_slices(ir::Graph& function, ir::Block& block, const ir::Uses& uses) {
  bool changed = false;
  Narrowing narrowing(function, block, uses);
  ir::rewrite(block, [&](ir::Rewrite& step) {
    for (ir::Block* inner : step.op.blocks) changed |= narrow_slices(function, *inner, uses);
    if (Value* narrow = narrowing.replacement(step.op)) {
      step.later[step.op.output()] = narrow;
      changed = true;
    }
  });
  return changed;
}

}  // namespace

bool narrow_slices(ir::Graph& function) {
  return narrow_slices(function, *function.root(), ir::Uses(*function.root()));
}

}  // namespace refluent::passes
