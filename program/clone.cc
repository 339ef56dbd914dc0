#include "graph/messages.h"
#include "program/builder.h"
#include "program/program.h"

namespace refluent {
namespace {

using ir::Graph;
using ir::OpKind;
using ir::Value;

// Copies every block, op and value into the same place in `to`, so that ids mean the same in both.
void copy_contents(const Graph& from, Graph& to) {
  std::unordered_map<const ir::Block*, ir::Block*> blocks = {{nullptr, nullptr}};
  std::unordered_map<const ir::Op*, ir::Op*> ops = {{nullptr, nullptr}};
  for (const ir::Block& block : from.blocks) {
    *(blocks[&block] = &block == from.root() ? to.root() : to.new_block(nullptr)) = block;
  }
  for (const ir::Op& op : from.ops) ops[&op] = &to.ops.emplace_back(op);
  to.values = from.values;

  const auto move_one = [&](Value*& value) { value = value == nullptr ? nullptr : &to.values[value->id]; };
  const auto move_all = [&](ir::Values& values) { std::ranges::for_each(values, move_one); };
  for (Value& value : to.values) {
    value.op = ops.at(value.op);
    value.block = blocks.at(value.block);
    move_one(value.repeats);
  }
  for (ir::Op& op : to.ops) {
    for (ir::Values* values : {&op.inputs, &op.captures, &op.outputs}) move_all(*values);
    for (ir::Block*& block : op.blocks) block = blocks.at(block);
    op.parent = blocks.at(op.parent);
  }
  for (ir::Block& block : to.blocks) {
    move_all(block.arguments);
    move_all(block.results);
    for (ir::Op*& op : block.ops) op = ops.at(op);
    block.parent = blocks.at(block.parent);
    block.owner = ops.at(block.owner);
  }

  move_all(to.inputs = from.inputs);
  move_all(to.outputs = from.outputs);
  for (auto& entry : to.named = from.named) move_all(entry.second);
  for (ir::NamedGradient& entry : to.gradients = from.gradients) {
    move_one(entry.of);
    move_one(entry.gradient);
  }
  for (ir::Parameter parameter : from.parameters) {
    move_one(parameter.initial);
    move_one(parameter.latest);
    to.parameter_places[parameter.initial] = to.parameters.size();
    to.parameters.push_back(std::move(parameter));
  }
}

void stop_training(ir::Block& block) {
  for (ir::Op* op : block.ops) {
    if (op->kind == OpKind::kTraining) {
      op->kind = OpKind::kConstant;
      op->attributes = {{"value", Array::scalar(false)}};
    } else if (op->kind == OpKind::kAssign) {
      op->kind = OpKind::kIdentity;
      op->inputs = {op->inputs[1]};
      op->attributes = {};
    }
    for (ir::Block* inner : op->blocks) stop_training(*inner);
    op->captures = ir::free_values(op->blocks);
  }
}

}  // namespace

Program Program::clone(const CloneOptions& options) const {
  const Graph& from = *graph_;
  if (from.open.size() > 1) ir::fail("cannot clone a program while a branch or a loop of it is being built");
  const Program program({.name = from.name, .seed = from.seed, .default_dtype = from.default_dtype});
  Graph& to = *program.graph_;
  copy_contents(from, to);
  to.for_test = from.for_test || options.for_test;
  to.initializes = from.initializes && !options.for_test;
  to.random_streams = from.random_streams;
  to.backward_passes = from.backward_passes;
  to.optimizer_counts = from.optimizer_counts;
  to.ancestors = from.ancestors;
  to.ancestors[from.identity] = from.values.size();
  if (options.for_test) {
    stop_training(*to.root());
    for (ir::Parameter& parameter : to.parameters) parameter.latest = parameter.initial;
  }
  return program;
}

}  // namespace refluent
