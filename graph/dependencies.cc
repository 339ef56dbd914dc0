#include "graph/dependencies.h"

#include "graph/calls.h"
#include "graph/op_table.h"

namespace refluent::ir {
namespace {

Edge passing(const Value* source) { return is_float(source->type.dtype) ? Edge::kSmooth : Edge::kDiscrete; }

Edge edge_of(const Value* result, size_t input) {
  const Op& op = *result->op;
  switch (op.kind) {
    case OpKind::kShapeOf:
      return Edge::kShape;
    case OpKind::kStopGradient:
      return Edge::kStopped;
    case OpKind::kAssign:
      return input == 0 ? Edge::kAssigned : Edge::kPrevious;
    case OpKind::kGradient:
      return input == 0 ? Edge::kSmooth : Edge::kTarget;
    case OpKind::kNextAfter:
      return input == 0 ? Edge::kSmooth : Edge::kDiscrete;
    case OpKind::kPolygamma:
      return input == 1 ? Edge::kSmooth : Edge::kDiscrete;
    case OpKind::kSolve:
      return input == 0 || input == 3 ? Edge::kSmooth : Edge::kDiscrete;
    default:
      return is_float(result->type.dtype) && !has(op.kind, Trait::kStepwise) ? passing(op.inputs[input])
                                                                             : Edge::kDiscrete;
  }
}

// What decides whether, and how often, an op's blocks run.
void for_each_control(const Op& op, const EdgeVisitor& visit) {
  if (op.kind == OpKind::kCond) visit(op.inputs[0], Edge::kDiscrete, op);
  if (op.kind == OpKind::kWhile) visit(Loop(op).carry(0), Edge::kDiscrete, op);
  for (Value* length : op.size_operands()) visit(length, Edge::kDiscrete, op);
}

void for_each_source_of_argument(const Value* argument, const EdgeVisitor& visit) {
  const Op& op = *argument->block->owner;
  const auto pass = [&](Value* source) { visit(source, passing(source), op); };
  const auto index = static_cast<size_t>(argument->index);
  if (!is_loop(op.kind)) {
    if (argument->block == op.blocks[0]) pass(op.inputs[index]);
  } else if (index > 0) {
    pass(op.inputs[index - 1]);
    if (const Loop loop(op); index <= loop.carries) pass(loop.next(index - 1));
  }
}

}  // namespace

void for_each_source(const Value* value, const EdgeVisitor& visit) {
  if (value->op == nullptr) {
    if (value->block->owner != nullptr) for_each_source_of_argument(value, visit);
    return;
  }
  const Op& op = *value->op;
  if (op.blocks.empty()) {
    for (size_t i = 0; i < op.inputs.size(); ++i) visit(op.inputs[i], edge_of(value, i), op);
    return;
  }
  const auto index = static_cast<size_t>(value->index);
  for_each_control(op, visit);
  visit(op.blocks[0]->results[index], passing(value), op);
  if (op.kind == OpKind::kCond) visit(op.blocks[1]->results[index], passing(value), op);
  if (!is_loop(op.kind)) return;
  if (const Loop loop(op); index < loop.carries) {
    const bool surely_steps = op.kind == OpKind::kScan && loop.length > 0;
    visit(loop.initial(index), surely_steps ? Edge::kShape : passing(value), op);
  }
}

void for_each_gradient_source(const Value* value, const EdgeVisitor& visit) {
  const Op* op = value->op;
  if (op == nullptr || op->kind != OpKind::kCall || op->blocks.size() == 1) {
    for_each_source(value, visit);
    return;
  }
  const auto edge = [&](const Value* source, Edge if_float) {
    return is_float(source->type.dtype) && is_float(value->type.dtype) ? if_float : Edge::kDiscrete;
  };
  for (Value* argument : op->inputs) visit(argument, edge(argument, Edge::kSmooth), *op);
  for (Value* capture : free_values(std::span(op->blocks).first(1)))
    visit(capture, edge(capture, Edge::kAssigned), *op);
}

Liveness::Liveness(const Graph& graph, const Values& wanted) : values_(graph.values.size()) {
  Values pending;
  const EdgeVisitor need = [&](Value* source, Edge edge, const Op& /*op*/) {
    if (edge == Edge::kPrevious || edge == Edge::kTarget || values_[source->id]) return;
    values_[source->id] = true;
    pending.push_back(source);
  };
  for (Value* value : wanted) {
    values_[value->id] = true;
    pending.push_back(value);
    for (const Op* owner = value->block->owner; owner != nullptr; owner = owner->parent->owner) {
      if (enclosing_.insert(owner).second) for_each_control(*owner, need);
    }
  }
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    for_each_source(value, need);
    if (value->op == nullptr || !is_product_call(*value->op)) continue;
    for (Value* input : value->op->inputs) need(input, Edge::kDiscrete, *value->op);
  }
}

bool Liveness::contains(const Op* op) const {
  return std::ranges::any_of(op->outputs, [&](const Value* output) { return contains(output); }) ||
         (!op->blocks.empty() && enclosing_.contains(op));
}

}  // namespace refluent::ir
