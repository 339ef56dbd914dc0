// This is taint tracking. Each bool or integer on the way from a float to a flag gets a shadow: a float32 array of its
// shape, which is NaN where a NaN decided the element, and finite elsewhere. Shadows do not cross the edges of blocks.
// A value that does is checked there.
#include "executor/steering_guards.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/dependencies.h"
#include "graph/edits.h"
#include "graph/op_table.h"

namespace refluent::execution {
namespace {

using ir::Block;
using ir::Op;
using ir::Trait;
using ir::Value;
using ir::Values;
using enum ir::OpKind;

// For each bool or integer that steers a loop or a branch, one such op.
using Steering = std::unordered_map<const Value*, const Op*>;

Steering find_steering(const ir::Graph& graph) {
  Steering steering;
  std::vector<const Value*> pending;
  const auto note = [&](const Value* value, const Op* steered) {
    if (!is_float(value->type.dtype) && steering.emplace(value, steered).second) pending.push_back(value);
  };
  ir::walk(*graph.root(), [&](const Op& op) {
    if (op.kind == kCond) note(op.inputs[0], &op);
    if (op.kind == kWhile) note(ir::Loop(op).carry(0), &op);
    if (ir::is_loop(op.kind) && !op.size_operands().empty()) note(op.size_operands()[0], &op);
  });
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    const Op* steered = steering.at(value);
    ir::for_each_source(value, [&](const Value* source, ir::Edge edge, const Op& /*op*/) {
      if (edge != ir::Edge::kShape && edge != ir::Edge::kPrevious && edge != ir::Edge::kTarget) note(source, steered);
    });
  }
  return steering;
}

// A comparison of a value with itself, or with infinity.
bool tests_for_nan(const Op& op) {
  const auto is_infinity = [](const Value* value) {
    const Array* constant = ir::constant_of(value);
    return constant != nullptr && constant->size() == 1 && std::isinf(constant->item<double>());
  };
  return op.inputs.size() == 2 && is_float(op.inputs[0]->type.dtype) &&
         (op.inputs[0] == op.inputs[1] || std::ranges::any_of(op.inputs, is_infinity));
}

class Guarder {
 public:
  explicit Guarder(ir::Graph& graph) : graph_(graph), steering_(find_steering(graph)) {}

  void guard(Block& block) {
    ir::rewrite(block, [&](ir::Rewrite& visit) {
      Op& op = visit.op;
      if (!op.blocks.empty()) return guard_edges(op);
      visit.place();
      for (Value* output : op.outputs) {
        if (!steering_.contains(output)) continue;
        block_ = &block;
        source_ = op.source;
        if (Value* shadow = cast_shadow(op, output)) shadows_[output] = shadow;
      }
    });
  }

  Guards guards;

 private:
  const Op* steered_by(const Value* value) const {
    const auto found = steering_.find(value);
    return found == steering_.end() ? nullptr : found->second;
  }

  // What a loop's carry steers, at a later step or after the last.
  const Op* steered_by_carry(const ir::Loop& loop, size_t i) const {
    return steered_by(steering_.contains(loop.carry(i)) ? loop.carry(i) : loop.last(i));
  }

  void guard_edges(Op& op) {
    const bool is_loop = ir::is_loop(op.kind);
    const size_t carries = is_loop ? ir::Loop(op).carries : 0;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const Op* steered = &op;
      if (i < carries) {
        steered = steered_by_carry(ir::Loop(op), i);
      } else if (op.kind != kCond && i < op.operands().size()) {
        steered = steered_by(op.blocks[0]->arguments[is_loop ? 1 + i : i]);
      }
      check(op.inputs[i], steered, *op.parent);
    }
    // A call's second block is its gradient function, which never runs.
    for (Block* block : std::span(op.blocks).first(op.kind == kCond ? 2 : 1)) {
      guard(*block);
      for (size_t i = 0; i < op.outputs.size(); ++i) {
        check(block->results[i], i < carries ? steered_by_carry(ir::Loop(op), i) : steered_by(op.outputs[i]), *block);
      }
    }
    op.captures = ir::free_values(op.blocks);
  }

  void check(Value*& use, const Op* steered, Block& block) {
    const auto found = shadows_.find(use);
    if (steered == nullptr || found == shadows_.end()) return;
    block_ = &block;
    source_ = std::make_shared<const ir::Source>(*steered->source);
    guards.insert(source_.get());
    use = emit(kCheck, {use, is_clean(found->second)}, {{"message", "a NaN steers it"}});
  }

  bool may_pass_nan(const Value* value) const { return is_float(value->type.dtype) || shadows_.contains(value); }

  // Null if no NaN can decide the output.
  Value* cast_shadow(const Op& op, Value* output) {
    const std::span<Value* const> operands =
        op.operands().first(has(op.kind, Trait::kMarker) ? 1 : op.operands().size());
    if (op.kind == kShapeOf || tests_for_nan(op)) return nullptr;
    if (std::ranges::none_of(operands, [&](const Value* operand) { return may_pass_nan(operand); })) return nullptr;
    if (has(op.kind, Trait::kMarker)) return shadow(operands[0]);
    if (op.kind == kWhere) {
      return emit(kAdd, {shadow(operands[0]), emit(kWhere, {operands[0], shadow(operands[1]), shadow(operands[2])})});
    }
    const bool gathers = op.kind == kGather && !may_pass_nan(operands[1]);
    if (gathers || has(op.kind, Trait::kRearrangement | Trait::kReduction)) {
      Values inputs = op.inputs;
      for (Value*& moved : std::span(inputs).first(gathers ? 1 : operands.size())) moved = shadow(moved);
      return emit(op.kind, inputs, op.attributes);
    }

    Value* joined = as_float(output);
    for (Value* operand : operands) {
      if (!may_pass_nan(operand)) continue;
      joined = emit(kAdd, {joined, ir::is_elementwise(op.kind) ? shadow(operand) : total(shadow(operand))});
    }
    if ((op.kind != kAnd && op.kind != kOr) || output->type.dtype != DType::kBool) return joined;
    for (Value* operand : operands) {
      Value* settles = emit(kAnd, {is_clean(shadow(operand)), op.kind == kOr ? operand : emit(kInvert, {operand})});
      joined = emit(kWhere, {settles, zero(DType::kFloat32), joined});
    }
    return joined;
  }

  Value* shadow(Value* value) {
    if (const auto found = shadows_.find(value); found != shadows_.end()) return found->second;
    if (!is_float(value->type.dtype)) return as_float(value);
    return as_float(emit(kWhere, {emit(kNotEqual, {value, value}), value, zero(value->type.dtype)}));
  }

  Value* total(Value* x) {
    ir::Integers axes(x->type.rank());
    std::iota(axes.begin(), axes.end(), 0);
    return axes.empty() ? x : emit(kReshape, {emit(kSum, {x}, {{"axes", axes}})}, {{"sizes", ir::Integers()}});
  }

  Value* is_clean(Value* shadow) { return emit(kEqual, {shadow, shadow}); }
  Value* as_float(Value* x) { return emit(kAsType, {x}, {{"dtype", to_string(DType::kFloat32)}}); }
  Value* zero(DType dtype) { return emit(kConstant, {}, {{"value", Array::zeros(dtype, {})}}); }

  Value* emit(ir::OpKind kind, Values inputs, ir::Attributes attributes = {}) {
    return graph_.append(block_, kind, std::move(inputs), std::move(attributes), source_)->output();
  }

  ir::Graph& graph_;
  const Steering steering_;
  std::unordered_map<const Value*, Value*> shadows_;
  // Of the ops that are emitted next.
  Block* block_ = nullptr;
  std::shared_ptr<const ir::Source> source_;
};

}  // namespace

Guards guard_steering(ir::Graph& graph) {
  Guarder guarder(graph);
  guarder.guard(*graph.root());
  return std::move(guarder.guards);
}

}  // namespace refluent::execution
