#include "executor/interpreter.h"

#include <utility>

#include "executor/dynamic_loop.h"
#include "graph/messages.h"
#include "graph/op_table.h"

namespace refluent::execution {

using ir::Op;
using ir::Value;
using enum ir::OpKind;

Interpreter::Interpreter(Context& context, const ir::Graph& graph, const ir::Values& wanted, Evaluator evaluator)
    : context_(context),
      graph_(graph),
      wanted_(wanted),
      live_(graph, wanted),
      evaluator_(std::move(evaluator)),
      arrays_(graph.values.size()),
      records_(wanted.size()) {
  for (size_t i = 0; i < wanted.size(); ++i) {
    wanted_in_block_[wanted[i]->block].push_back(i);
    for (const Op* owner = wanted[i]->block->owner; owner != nullptr; owner = owner->parent->owner) {
      if (ir::is_loop(owner->kind)) wanted_in_loop_[owner].push_back(i);
    }
  }
}

std::vector<Record> Interpreter::run(const ir::Values& given, const Arrays& arguments) {
  for (size_t i = 0; i < given.size(); ++i) arrays_[given[i]->id] = arguments[i];
  run_block(*graph_.root(), {});
  return std::move(records_);
}

Arrays Interpreter::look_up(std::span<Value* const> values) const {
  Arrays arrays;
  for (const Value* value : values) arrays.push_back(arrays_[value->id]);
  return arrays;
}

Arrays Interpreter::run_block(const ir::Block& block, const Arrays& arguments) {
  for (const Value* argument : block.arguments) arrays_[argument->id] = arguments[argument->index];
  for (const Op* op : block.ops) {
    if (!live_.contains(op) || has(op->kind, ir::Trait::kGiven)) continue;
    Arrays outputs;
    if (op->blocks.empty()) {
      outputs = run_primitive(*op);
    } else if (op->kind == kCond) {
      outputs = run_block(*op->blocks[arrays_[op->inputs[0]->id].item<bool>() ? 0 : 1], {});
    } else {
      outputs = op->kind == kCall ? run_block(*op->blocks[0], look_up(op->inputs)) : run_loop(*op);
    }
    for (const Value* output : op->outputs) arrays_[output->id] = std::move(outputs[output->index]);
  }
  for (const size_t i : wanted_in_block_[&block]) records_[i] = {arrays_[wanted_[i]->id].copy()};
  return look_up(block.results);
}

Arrays Interpreter::run_primitive(const Op& op) {
  Arrays operands = look_up(op.operands());
  if (has(op.kind, ir::Trait::kMarker) && op.kind != kCheck && op.kind != kAssign) return {operands[0]};
  ir::Attributes attributes = op.attributes;
  if (!op.size_operands().empty()) {
    ir::Integers sizes = attributes.integers("sizes");
    auto operand = op.size_operands().begin();
    for (int64_t& size : sizes) {
      if (size == ir::kFromOperand) size = std::max(arrays_[(*operand++)->id].item<int64_t>(), ir::kFromOperand + 1);
    }
    attributes.set("sizes", std::move(sizes));
  }
  try {
    if (op.kind != kAssign) return evaluator_(op, operands, attributes, indices_);
    const ir::Type& declared = op.output()->type;
    ir::infer_types(kAssign, {ir::Types{{declared.dtype, operands[0].shape()}, declared}, attributes});
    return {operands[0]};
  } catch (const Error& error) {
    throw error.at(op.source);
  }
}

Arrays Interpreter::run_loop(const Op& op) {
  const ir::Loop loop(op);
  Arrays inputs = look_up(op.inputs);
  for (size_t i = 0; i < loop.carries; ++i) {
    if (!live_.needs_carry(loop, i)) inputs[i] = {};
  }
  for (size_t i = 0; i < loop.sequences; ++i) {
    if (!live_.contains(loop.slice(i))) inputs[loop.carries + i] = {};
  }
  std::vector<bool> needed;
  for (const Value* output : op.outputs) needed.push_back(live_.contains(output));

  const std::vector<size_t>& watched = wanted_in_loop_[&op];
  std::vector<std::vector<Record>> steps(watched.size());
  Arrays outputs =
      run_dynamic_loop(context_, graph_, op, inputs, look_up(op.captures), needed, [&](const Arrays& arguments) {
        indices_.push_back(arguments[0].item<int64_t>());
        Arrays results = run_block(loop.body, arguments);
        indices_.pop_back();
        for (size_t i = 0; i < watched.size(); ++i) steps[i].push_back(std::exchange(records_[watched[i]], {}));
        return results;
      });
  for (size_t i = 0; i < watched.size(); ++i) {
    if (loop.reverse) std::ranges::reverse(steps[i]);
    records_[watched[i]].steps = std::move(steps[i]);
  }
  return outputs;
}

}  // namespace refluent::execution
