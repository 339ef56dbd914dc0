#include "graph/edits.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include "graph/dependencies.h"
#include "graph/messages.h"

namespace refluent::ir {
namespace {

template <typename Visit>
void for_each_read(std::span<Op* const> ops, const Visit& visit) {
  for (const Op* op : ops) {
    for (const Value* input : op->inputs) visit(input, op);
    for (const Block* block : op->blocks) {
      for_each_read(block->ops, visit);
      for (const Value* result : block->results) visit(result, op);
    }
  }
}

void move_last_to(Values& values, size_t place) {
  std::rotate(values.begin() + static_cast<ptrdiff_t>(place), values.end() - 1, values.end());
}

void renumber(const Values& values) {
  for (size_t i = 0; i < values.size(); ++i) values[i]->index = static_cast<int>(i);
}

}  // namespace

void replace(Values& values, const Replacements& replacements) {
  for (Value*& value : values) {
    if (const auto found = replacements.find(value); found != replacements.end()) value = found->second;
  }
}

void replace_uses(Op& op, const Replacements& replacements) {
  replace(op.inputs, replacements);
  for (Block* block : op.blocks) replace_uses(*block, replacements);
  op.captures = free_values(op.blocks);
}

void replace_uses(Block& block, const Replacements& replacements) {
  for (Op* op : block.ops) replace_uses(*op, replacements);
  replace(block.results, replacements);
}

Uses::Uses(std::span<Op* const> ops, const Values& results) {
  std::vector<std::pair<int, const Op*>> reads;
  for_each_read(ops, [&](const Value* value, const Op* reader) { reads.emplace_back(value->id, reader); });
  for (const Value* result : results) reads.emplace_back(result->id, nullptr);
  if (reads.empty()) return;
  const auto [least, greatest] = std::ranges::minmax(reads, {}, &std::pair<int, const Op*>::first);
  first_id_ = least.first;
  starts_.resize(greatest.first - first_id_ + 2);
  for (const auto& read : reads) ++starts_[read.first - first_id_];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  readers_.resize(reads.size());
  for (size_t i = reads.size(); i-- > 0;) readers_[--starts_[reads[i].first - first_id_]] = reads[i].second;
}

std::span<const Op* const> Uses::of(const Value* value) const {
  const auto place = static_cast<size_t>(value->id - first_id_);
  if (value->id < first_id_ || place + 1 >= starts_.size()) return {};
  return std::span(readers_).subspan(starts_[place], starts_[place + 1] - starts_[place]);
}

void Rewrite::place() {
  if (!std::exchange(is_placed_, true)) op.parent->ops.push_back(&op);
}

void rewrite(Block& block, const std::function<void(Rewrite&)>& visit) {
  Replacements replacements;
  for (Op* op : std::exchange(block.ops, {})) {
    if (!replacements.empty()) replace_uses(*op, replacements);
    Rewrite step(*op, replacements);
    visit(step);
    step.place();
  }
  replace(block.results, replacements);
}

ptrdiff_t insert(Block& block, ptrdiff_t place, const std::function<Replacements()>& build) {
  const ptrdiff_t end = std::ssize(block.ops);
  const Replacements replacements = build();
  for (ptrdiff_t i = place; i < end && !replacements.empty(); ++i) replace_uses(*block.ops[i], replacements);
  replace(block.results, replacements);
  std::rotate(block.ops.begin() + place, block.ops.begin() + end, block.ops.end());
  update_captures(block.owner);
  return std::ssize(block.ops) - end;
}

void move_to(Block& block, Op& op) {
  op.parent = &block;
  for (Value* output : op.outputs) output->block = &block;
  for (Block* inner : op.blocks) inner->parent = &block;
  block.ops.push_back(&op);
}

void erase_moved_ops(Block& block) {
  std::erase_if(block.ops, [&](const Op* op) { return op->parent != &block; });
}

void erase_dead_ops(Graph& function) {
  const Liveness live(function, function.root()->results);
  std::erase_if(function.root()->ops, [&](const Op* op) { return !live.contains(op); });
}

ptrdiff_t place_of(const Op& op) { return std::ranges::find(op.parent->ops, &op) - op.parent->ops.begin(); }

void update_captures(Op* op) {
  for (; op != nullptr; op = op->parent->owner) op->captures = free_values(op->blocks);
}

Value* LoopEditor::add_carry(Value* initial, const std::function<Value*(Value* carry)>& step) {
  Block& body = *op_.blocks[0];
  const size_t place = Loop(op_).carries;
  Value* carry = graph_.add_argument(&body, initial->type);
  Value* last = graph_.add_output(&op_, initial->type);
  op_.inputs.push_back(initial);
  body.results.push_back(carry);
  for (Values* values : {&op_.inputs, &op_.outputs, &body.results}) move_last_to(*values, place);
  move_last_to(body.arguments, 1 + place);
  renumber(op_.outputs);
  renumber(body.arguments);
  op_.attributes.set("carries", static_cast<int64_t>(place) + 1);
  Value* next = step(carry);
  body.results[place] = next;
  return last;
}

Value* LoopEditor::add_sequence(Value* sequence) {
  op_.inputs.insert(op_.inputs.begin() + std::ssize(op_.operands()), sequence);
  const Shape& shape = sequence->type.shape;
  return graph_.add_argument(op_.blocks[0], {sequence->type.dtype, {shape.begin() + 1, shape.end()}});
}

bool LoopEditor::is_stacked(const Value* value) const {
  const Loop loop(op_);
  return std::ranges::count(std::span(loop.body.results).subspan(loop.carries), value) > 0;
}

Value* LoopEditor::stack(Value* value) {
  const Op& loop = op_;
  const Loop parts(loop);
  for (size_t i = 0; i < parts.outputs; ++i) {
    if (parts.output(i) == value) return parts.stacked(i);
  }
  int64_t length = loop.kind == OpKind::kScan && parts.length != kFromOperand ? parts.length : kUnknown;
  for (size_t i = 0; i < parts.sequences; ++i) {
    if (length == kUnknown) length = parts.sequence(i)->type.shape[0];
  }
  Type type = value->type;
  type.shape.insert(type.shape.begin(), length);
  if (type.shape.size() > kMaxRank) fail_at(loop.source, "{} has too many axes to be stacked", to_string(value->type));
  parts.body.results.push_back(value);
  return graph_.add_output(&op_, std::move(type));
}

}  // namespace refluent::ir
