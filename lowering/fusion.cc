#include "lowering/fusion.h"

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

bool is_immediate(const Value* value) { return constant_of(value) != nullptr && constant_of(value)->size() == 1; }

}  // namespace

bool Fusion::takes(ir::OpKind kind) { return ir::is_elementwise(kind) || is_reduction(kind); }

void Fusion::add(const Op& op) {
  const Shape& shape = (is_reduction(op.kind) ? op.inputs[0] : op.output())->type.shape;
  for (const Value* input : op.inputs) {
    if (group_of_.contains(input) && (is_reduction(input->op->kind) || input->type.shape != shape)) finish(input);
  }
  size_t size = 1;
  for (const Value* input : op.inputs) {
    if (!group_of_.contains(input)) continue;
    if (size += group_of_.at(input)->ops.size(); size > kMaxOps) finish(input);
  }

  auto group = open_.insert(open_.end(), {shape, {&op}});
  group_of_[op.output()] = group;
  for (const Value* input : op.inputs) {
    if (group_of_.contains(input)) group = join(group, group_of_.at(input));
  }
  const auto join_sibling = [&](const Value* sibling) {
    const auto found = group_of_.find(sibling);
    if (found != group_of_.end() && group->ops.size() + found->second->ops.size() <= kMaxOps)
      group = join(group, found->second);
  };
  for (const Value* input : op.inputs) {
    if (input->type.shape != shape || group_of_.contains(input)) continue;
    const Value* sibling = std::exchange(last_reader_[input], op.output());
    if (group_of_.contains(sibling) && group_of_.at(sibling)->shape == shape) join_sibling(sibling);
  }
  if (element_count(shape) <= kSmallElements) join_sibling(std::exchange(last_small_[shape], op.output()));
  if (!fuses_) emit(group);
}

Fusion::Groups::iterator Fusion::join(Groups::iterator a, Groups::iterator b) {
  if (a == b) return a;
  if (a->ops.size() < b->ops.size()) std::swap(a, b);
  for (const Op* op : b->ops) group_of_[a->ops.emplace_back(op)->output()] = a;
  open_.erase(b);
  return a;
}

void Fusion::finish(const Value* value) {
  if (const auto found = group_of_.find(value); found != group_of_.end()) emit(found->second);
}

std::pair<ir::Values, ir::Values> Fusion::boundary(const Group& group) const {
  std::unordered_map<const Value*, int> inner_uses;
  for (const Op* op : group.ops) inner_uses[op->output()] = 0;
  ir::Values inputs;
  for (const Op* op : group.ops) {
    for (Value* input : op->inputs) {
      if (!inner_uses.contains(input) && !is_immediate(input)) inputs.push_back(input);
      ++inner_uses[input];
    }
  }
  ir::Values outputs;
  for (const Op* op : group.ops) {
    if (uses_[op->output()->id] > inner_uses[op->output()]) outputs.push_back(op->output());
  }
  return {inputs, outputs};
}

// A result lies in memory as its operands do, so that images stay channels-last from one convolution to the next.
kernels::Strides Fusion::preferred_strides(const Shape& shape, const std::vector<View>& inputs) const {
  const kernels::Strides row_major = kernels::dense_strides(shape);
  std::optional<kernels::Strides> choice;
  for (const View& input : inputs) {
    const kernels::Strides strides = input.broadcast(shape).layout.strides;
    const bool whole =
        std::ranges::equal(shape, strides, [](int64_t size, int64_t stride) { return size == 1 || stride != 0; });
    if (!whole) continue;
    kernels::Strides dense = dense_like(shape, strides);
    if (shape.size() >= 4 && shape[1] > 1 && dense[1] == 1) return dense;
    if (!choice || kernels::same_addressing(shape, dense, row_major)) choice = std::move(dense);
  }
  return choice && !kernels::same_addressing(shape, *choice, row_major) ? *choice : row_major;
}

void Fusion::emit(Groups::iterator group, const std::unordered_map<const Value*, View>& overwrites) {
  // Ids follow the order of the ops.
  std::ranges::sort(group->ops, {}, [](const Op* op) { return op->output()->id; });
  const auto [read, written] = boundary(*group);
  kernels::Region region{.shape = group->shape};
  std::unordered_map<const Value*, int> numbers;
  std::vector<View> inputs;
  for (const Value* value : read) {
    numbers[value] = static_cast<int>(inputs.size());
    inputs.push_back(views_[value->id]);
  }
  const auto instruct = [&](const Value* value, kernels::Region::Instruction instruction) {
    numbers[value] = static_cast<int>(inputs.size() + region.instructions.size());
    region.instructions.push_back(std::move(instruction));
  };
  Origin origin{group->ops.back()->source};
  for (const Op* op : group->ops) {
    kernels::Region::Instruction instruction{op->kind, op->output()->type.dtype};
    for (size_t i = 0; i < op->inputs.size(); ++i) {
      const Value* input = op->inputs[i];
      if (!numbers.contains(input)) instruct(input, {.dtype = input->type.dtype, .constant = *constant_of(input)});
      instruction.operands.at(i) = numbers[input];
    }
    if (!is_reduction(op->kind)) instruct(op->output(), instruction);
    origin.ops.push_back(op->kind);
    group_of_.erase(op->output());
  }

  const kernels::Strides strides = preferred_strides(region.shape, inputs);
  std::vector<View> outputs;
  for (const Value* value : written) {
    const size_t first = outputs.size();
    const ir::OpKind kind = value->op->kind;
    if (overwrites.contains(value)) outputs.push_back(overwrites.at(value));
    for (const Destination& place : placement_.of(value)) {
      if (!overwrites.contains(value) && !std::exchange(*place.filled, true)) outputs.push_back(place.view);
    }
    if (outputs.size() == first) {
      outputs.push_back(builder_.temporary(value->type, is_reduction(kind) ? kernels::Strides() : strides));
    }
    views_[value->id] = outputs[first];
    kernels::Region::Output output{.value = numbers.at(is_reduction(kind) ? value->op->inputs[0] : value)};
    if (is_reduction(kind)) output.reduction = kind == kReduceTo ? kSum : kind;
    region.outputs.resize(outputs.size(), output);
  }
  open_.erase(group);
  if (!outputs.empty()) builder_.append(std::move(region), inputs, outputs, std::move(origin));
}

ir::Values Fusion::finish_all_but(const std::unordered_map<const Value*, View>& overwrites) {
  // The groups that read each buffer. A buffer may be overwritten only by its one reader, element for element.
  std::unordered_map<int, std::vector<std::pair<const Group*, const View*>>> readers;
  for (const Group& group : open_) {
    for (const Value* input : boundary(group).first)
      readers[views_[input->id].buffer].emplace_back(&group, &views_[input->id]);
  }
  ir::Values in_place;
  std::vector<Groups::iterator> others;
  for (auto group = open_.begin(); group != open_.end(); ++group) {
    const ir::Values written = boundary(*group).second;
    const auto may_overwrite = [&](const Value* value) {
      const auto found = overwrites.find(value);
      return found != overwrites.end() && !is_reduction(value->op->kind) &&
             std::ranges::all_of(readers[found->second.buffer], [&](const auto& reader) {
               return reader.first == &*group && reader.second->same_as(found->second);
             });
    };
    if (std::ranges::all_of(written, may_overwrite)) {
      in_place.insert(in_place.end(), written.begin(), written.end());
    } else {
      others.push_back(group);
    }
  }
  for (const auto group : others) emit(group);
  return in_place;
}

void Fusion::finish_in_place(const std::unordered_map<const Value*, View>& overwrites) {
  while (!open_.empty()) emit(open_.begin(), overwrites);
}

}  // namespace refluent::execution
