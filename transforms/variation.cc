#include "transforms/variation.h"

#include <algorithm>
#include <utility>

#include "graph/op_table.h"
#include "transforms/linearity.h"

namespace refluent::ir {

using enum OpKind;
using enum Varies;

Values sources_of(const Op& op) {
  Values sources = op.inputs;
  sources.insert(sources.end(), op.captures.begin(), op.captures.end());
  return sources;
}

Variation::Variation(const Loop& members, bool has_known_members) : has_known_members_(has_known_members) {
  for (const Value* argument : members.body.arguments) raise(argument, kInElements);
  walk(members.body, [&](const Op& op) {
    if (!has_nonlinear_gradient(op)) return;
    for (const Op* around = &op; around != &members.op; around = around->parent->owner) nonlinear_.insert(around);
  });
  // Nothing is ever lowered, so this ends.
  while (std::exchange(has_changed_, false)) visit(members.body);
}

Varies Variation::of(const Value* value) const {
  const auto found = varies_.find(value);
  return found != varies_.end() ? found->second : kNot;
}

Value* Variation::length_of(Value* value) const {
  const auto found = lengths_.find(value);
  return found != lengths_.end() ? found->second : value;
}

bool Variation::is_shared(const Op& op) const {
  const auto is_same = [&](const Value* source) { return of(source) == kNot; };
  return !nonlinear_.contains(&op) && std::ranges::all_of(sources_of(op), is_same);
}

bool Variation::diverges(const Op& op) const {
  if (op.kind == kCond) return of(op.inputs[0]) != kNot;
  const bool has_own_length = !op.size_operands().empty() && of(op.size_operands()[0]) != kNot;
  return has_own_length || (op.kind == kWhile && of(Loop(op).carry(0)) != kNot);
}

void Variation::raise(const Value* value, Varies varies) {
  if (varies <= of(value)) return;
  varies_[value] = varies;
  has_changed_ = true;
}

void Variation::pad(const Value* value, Value* length, int axis) {
  raise(value, kInLength);
  axes_[value] = axis;
  lengths_[value] = length_of(length);
}

bool Variation::all_stack(std::span<Value* const> values) const {
  return std::ranges::all_of(values, [&](const Value* value) { return of(value) <= kInElements; });
}

// Ops that run by member gather until another op needs one of their results. If a value that cannot leave their scan is
// needed after that op, it must join them.
void Variation::visit(const Block& block) {
  std::unordered_map<const Value*, size_t> last_uses;
  for (size_t place = 0; place < block.ops.size(); ++place) {
    for (const Value* source : sources_of(*block.ops[place])) last_uses[source] = place;
  }
  std::unordered_set<const Value*> gathered;
  size_t needed_until = 0;
  for (size_t place = 0; place < block.ops.size(); ++place) {
    const Op& op = *block.ops[place];
    const bool follows =
        std::ranges::any_of(sources_of(op), [&](const Value* value) { return gathered.contains(value); });
    if (!runs_by_member(op) && (!follows || place > needed_until) && visit_op(op)) {
      if (follows) gathered.clear();
      continue;
    }
    has_changed_ |= by_member_.insert(&op).second;
    for (const Value* output : op.outputs) {
      raise(output, output->type.is_static() ? kInElements : kInShape);
      lengths_.erase(output);
      gathered.insert(output);
      if (of(output) == kInShape) needed_until = std::max(needed_until, last_uses[output]);
    }
  }
}

bool Variation::visit_op(const Op& op) {
  if (is_shared(op)) return true;
  Varies most = kNot;
  for (const Value* source : sources_of(op)) most = std::max(most, of(source));
  if (most == kInShape || !all_stack(op.captures)) return false;
  if (is_loop(op.kind)) return visit_loop(Loop(op));
  if (op.kind == kCond) return visit_cond(op);
  if (op.kind == kCall) return all_stack(op.inputs) && visit_call(op);
  // Only the start of a slice leaves the shape as it is.
  const bool starts_anywhere =
      (op.kind == kSlice || op.kind == kUnslice) && op.attributes.integers("sizes")[0] == kFromOperand;
  const auto sizes = op.size_operands().subspan(starts_anywhere ? 1 : 0);
  const bool has_own_sizes = std::ranges::any_of(sizes, [&](const Value* size) { return of(size) != kNot; });
  return most == kInLength || has_own_sizes ? visit_padded(op) : visit_primitive(op);
}

bool Variation::visit_primitive(const Op& op) {
  const auto varies = [&](size_t operand) { return of(op.inputs[operand]) != kNot; };
  if (op.kind == kShapeOf) return true;
  if ((op.kind == kSearchSorted && varies(0)) || (op.kind == kWrapIndex && varies(1))) return false;
  // Filters of their own make the members groups of one convolution, and their number is an attribute.
  const bool has_own_filters =
      op.kind == kConvFilterGradient || ((op.kind == kConv || op.kind == kConvInputGradient) && varies(1));
  if (has_own_filters && !has_known_members_) return false;
  if (has(op.kind, Trait::kMarker) && op.kind != kAssign && !varies(0)) return true;
  for (const Value* output : op.outputs) raise(output, kInElements);
  // Only within a block: a branch gives its idle members other values of what it captures.
  if (op.kind == kIdentity && op.inputs[0]->block == op.parent && op.output()->type.rank() == 0) {
    lengths_[op.output()] = length_of(op.inputs[0]);
  }
  return true;
}

// Whether each operand, as it is broadcast, has that length at that axis of the result, or nothing there.
bool Variation::keeps_padding(const Op& op, Value* length, int axis) const {
  return std::ranges::all_of(op.operands(), [&](Value* operand) {
    const int own = axis + operand->type.rank() - op.output()->type.rank();
    if (of(operand) == kInLength) return length_of(operand) == length && padded_axis(operand) == own;
    return own < 0 || operand->type.shape[own] == 1;
  });
}

// These are the ops that gradients, and an inner vmap, apply to the stacks of a loop.
bool Variation::visit_padded(const Op& op) {
  if (op.kind == kReshape || op.kind == kBroadcastTo) return visit_resized(op);
  const auto found = std::ranges::find(op.inputs, kInLength, [&](const Value* input) { return of(input); });
  if (found == op.inputs.end()) return false;
  const Value* result = op.output();
  Value* length = length_of(*found);
  int axis = padded_axis(*found);
  if (op.kind == kShapeOf) {
    if (op.attributes.integer("axis") != axis) return true;
    raise(result, kInElements);
    lengths_[result] = length;
    return true;
  }
  if (op.kind == kPermute) {
    const Integers& axes = op.attributes.integers("axes");
    axis = static_cast<int>(std::ranges::find(axes, axis) - axes.begin());
  } else {
    axis += result->type.rank() - (*found)->type.rank();
    const bool repeats = op.kind == kIdentity || op.kind == kStopGradient || op.kind == kBarrier;
    if ((!repeats && !is_elementwise(op.kind)) || !keeps_padding(op, length, axis)) return false;
  }
  pad(result, length, axis);
  return true;
}

bool Variation::visit_resized(const Op& op) {
  const Integers& sizes = op.attributes.integers("sizes");
  Value* length = nullptr;
  int axis = 0;
  auto operand = op.size_operands().begin();
  for (int i = 0; i < std::ssize(sizes); ++i) {
    if (sizes[i] != kFromOperand) continue;
    Value* size = *operand++;
    if (of(size) == kNot) continue;
    if (length != nullptr) return false;
    length = length_of(size);
    axis = i;
  }
  if (length == nullptr) return false;
  Value* x = op.inputs[0];
  const auto keeps_rows = [&] {
    return of(x) == kInLength && length_of(x) == length && padded_axis(x) == axis &&
           std::equal(sizes.begin(), sizes.begin() + axis, x->type.shape.begin(),
                      [](int64_t size, int64_t before) { return size >= 0 && size == before; });
  };
  if (op.kind == kReshape ? !keeps_rows() : !keeps_padding(op, length, axis)) return false;
  pad(op.output(), length, axis);
  return true;
}

bool Variation::visit_loop(const Loop& loop) {
  const auto initial = loop.op.operands().first(loop.carries);
  if (!all_stack(initial)) return false;
  for (size_t i = 0; i < loop.carries; ++i) raise(loop.carry(i), of(loop.initial(i)));
  const bool stops_apart = diverges(loop.op);
  for (size_t i = 0; i < loop.sequences; ++i) {
    if ((of(loop.sequence(i)) == kInLength) != stops_apart) return false;
    if (stops_apart && padded_axis(loop.sequence(i)) != 0) return false;
    raise(loop.slice(i), std::min(of(loop.sequence(i)), kInElements));
  }
  for (const Value* argument : loop.body.arguments) raise(argument, stops_apart ? kInElements : kNot);
  visit(loop.body);
  if (!all_stack(loop.body.results)) return false;
  for (size_t i = 0; i < loop.carries; ++i) {
    raise(loop.carry(i), of(loop.next(i)));
    raise(loop.last(i), of(loop.carry(i)));
  }
  for (size_t i = 0; i < loop.outputs; ++i) {
    raise(loop.stacked(i), of(loop.output(i)));
    if (diverges(loop.op)) pad(loop.stacked(i), loop.op.kind == kWhile ? loop.last(1) : loop.op.size_operands()[0]);
  }
  return true;
}

bool Variation::visit_cond(const Op& op) {
  for (const Block* branch : op.blocks) {
    visit(*branch);
    if (!all_stack(branch->results)) return false;
    for (const Value* output : op.outputs) {
      if (diverges(op) && !output->type.is_static()) return false;
      raise(output, std::max(of(branch->results[output->index]), of(op.inputs[0])));
    }
  }
  return true;
}

bool Variation::visit_call(const Op& op) {
  for (const Block* block : op.blocks) {
    for (const Value* argument : block->arguments) {
      const bool is_input = std::cmp_less(argument->index, op.inputs.size());
      raise(argument, is_input ? of(op.inputs[argument->index]) : kInElements);
    }
    visit(*block);
    if (!all_stack(block->results)) return false;
  }
  // A custom gradient is given each member's own cotangent, since it need not be linear.
  for (const Value* output : op.outputs) {
    raise(output, op.blocks.size() > 1 ? kInElements : of(op.blocks[0]->results[output->index]));
  }
  return true;
}

}  // namespace refluent::ir
