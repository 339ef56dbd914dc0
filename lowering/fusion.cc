#include "lowering/fusion.h"

#include <unordered_map>
#include <utility>

#include "graph/op_table.h"

namespace refluent::execution {
namespace {

using ir::Op;
using ir::Value;
using enum ir::OpKind;

constexpr size_t kMaxOps = 96;
constexpr int64_t kSmallElements = 256;

bool is_reduction(ir::OpKind kind) { return has(kind, ir::Trait::kReduction); }

}  // namespace

bool Fusion::takes(ir::OpKind kind) { return ir::is_elementwise(kind) || is_reduction(kind); }

void Fusion::add(const Op& op) {
  const Value* domain = is_reduction(op.kind) ? op.inputs[0] : op.output();
  const Shape& shape = domain->type.shape;
  for (const Value* input : op.inputs) {
    if (whole_[input].group && (is_reduction(input->op->kind) || input->type.shape != shape)) finish(input);
  }
  size_t size = 1;
  for (const Value* input : op.inputs) {
    if (!whole_[input].group) continue;
    if (size += (*whole_[input].group)->ops.size(); size > kMaxOps) finish(input);
  }

  auto group = open_.insert(open_.end(), {domain, {&op}});
  whole_[op.output()].group = group;
  for (const Value* input : op.inputs) {
    if (const auto own = whole_[input].group) group = join(group, *own);
  }
  const auto join_sibling = [&](const Value* sibling) {
    if (sibling == nullptr || sibling->block != op.parent || !whole_[sibling].group) return;
    const auto other = *whole_[sibling].group;
    if (other->domain->type.shape == shape && group->ops.size() + other->ops.size() <= kMaxOps)
      group = join(group, other);
  };
  for (const Value* input : op.inputs) {
    if (input->type.shape == shape && !whole_[input].group)
      join_sibling(std::exchange(whole_[input].last_reader, op.output()));
  }
  // A group that filled up in the midst of an update would have to run before the commit, and so not in place.
  if (!whole_[op.output()].is_last && is_small(shape)) join_sibling(std::exchange(last_small_[shape], op.output()));
  if (!whole_.fuses) close(group);
}

OpenGroups::iterator Fusion::join(OpenGroups::iterator a, OpenGroups::iterator b) {
  if (a == b) return a;
  if (a->ops.size() < b->ops.size()) std::swap(a, b);
  for (const Op* op : b->ops) whole_[a->ops.emplace_back(op)->output()].group = a;
  open_.erase(b);
  return a;
}

void Fusion::finish(const Value* value) {
  if (const auto open = whole_[value].group) close(*open);
}

bool Fusion::is_small(const Shape& shape) const {
  return !whole_.symbols.less(kSmallElements, whole_.symbols.count(shape));
}

void Fusion::join_small_updates() {
  std::map<Shape, OpenGroups::iterator> latest;
  for (auto next = open_.begin(); next != open_.end();) {
    const auto group = next++;
    const Shape& shape = group->domain->type.shape;
    const auto is_last = [&](const Op* op) { return whole_[op->output()].is_last; };
    if (!std::ranges::all_of(group->ops, is_last) || !is_small(shape)) continue;
    OpenGroups::iterator& other = latest.try_emplace(shape, group).first->second;
    other = other->ops.size() + group->ops.size() <= kMaxOps ? join(other, group) : group;
  }
}

void Fusion::finish_all() {
  join_small_updates();
  while (!open_.empty()) close(open_.begin());
}

bool Fusion::is_immediate(const Value* value) const {
  return whole_[value].is_known && ir::has_one_element(value->type.shape);
}

void Fusion::close(OpenGroups::iterator open) {
  Group group{.domain = open->domain, .ops = std::move(open->ops)};
  // Ids follow the order of the ops.
  std::ranges::sort(group.ops, {}, [](const Op* op) { return op->output()->id; });
  const auto is_inside = [&](const Value* value) { return whole_[value].group == open; };
  std::unordered_map<const Value*, int> numbers;
  for (const Op* op : group.ops) {
    for (Value* input : op->inputs) {
      if (is_inside(input) || is_immediate(input)) continue;
      if (numbers.try_emplace(input, group.inputs.size()).second) group.inputs.push_back(input);
    }
  }
  const auto instruct = [&](const Value* value, kernels::Region::Instruction instruction) {
    numbers[value] = static_cast<int>(group.inputs.size() + group.instructions.size());
    group.instructions.push_back(std::move(instruction));
  };
  for (const Op* op : group.ops) {
    kernels::Region::Instruction instruction{op->kind, op->output()->type.dtype};
    for (size_t i = 0; i < op->inputs.size(); ++i) {
      Value* input = op->inputs[i];
      if (!numbers.contains(input)) instruct(group.immediates.emplace_back(input), {.dtype = input->type.dtype});
      instruction.operands.at(i) = numbers[input];
    }
    const bool reduces = is_reduction(op->kind);
    if (!reduces) instruct(op->output(), instruction);
    const auto reads_inside = [&](const Op* reader) { return reader != nullptr && is_inside(reader->output()); };
    if (std::ranges::all_of(whole_.uses.of(op->output()), reads_inside)) continue;
    group.outputs.push_back(op->output());
    group.writes.push_back({numbers[reduces ? op->inputs[0] : op->output()], !reduces                ? kIdentity
                                                                             : op->kind == kReduceTo ? kSum
                                                                                                     : op->kind});
  }
  for (const Op* op : group.ops) whole_[op->output()].group.reset();
  open_.erase(open);
  if (!group.outputs.empty()) tasks_.push_back({.kind = Task::Kind::kRegion, .group = std::move(group)});
}

}  // namespace refluent::execution
