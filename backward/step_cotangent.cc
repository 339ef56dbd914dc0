#include "backward/step_cotangent.h"

#include <unordered_set>

#include "graph/op_table.h"
#include "program/builder.h"

namespace refluent::ir {

StepCotangent::StepCotangent(const Op& loop, const Variable& given) {
  if (!given.valid()) return;
  Value* whole = Access::value(given);
  const auto is_stack = [&](const Value* value) {
    return value->op == &loop && static_cast<size_t>(value->index) >= Loop(loop).carries &&
           value->type.rank() == whole->type.rank();
  };

  std::map<int, const Op*> candidates;
  for (Values pending = {whole}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    const Op* op = value->op;
    if (op == nullptr || value->id < loop.output()->id) continue;
    if ((is_elementwise(op->kind) || op->kind == OpKind::kIdentity) && candidates.emplace(value->id, op).second) {
      pending.insert(pending.end(), op->inputs.begin(), op->inputs.end());
    }
  }

  std::unordered_set<const Value*> from_stacks;
  const auto follows_stack = [&](const Value* value) { return is_stack(value) || from_stacks.contains(value); };
  for (const auto& [id, op] : candidates) {
    if (std::ranges::none_of(op->inputs, follows_stack)) continue;
    for (Value* input : op->inputs) {
      if (from_stacks.contains(input) || input->type.rank() < whole->type.rank()) continue;
      Values& leaves = is_stack(input) ? stacks_ : sequences_;
      if (std::ranges::find(leaves, input) == leaves.end()) leaves.push_back(input);
    }
    from_stacks.insert(op->output());
    ops_.push_back(op);
  }
}

Variable StepCotangent::build(const Program& program, const Values& results, std::span<const Variable> slices) const {
  std::unordered_map<const Value*, Variable> at_step;
  for (const Value* stack : stacks_) at_step[stack] = Access::variable(program, results[stack->index]);
  for (size_t i = 0; i < sequences_.size(); ++i) at_step[sequences_[i]] = slices[i];
  for (const Op* op : ops_) {
    Variables operands;
    for (Value* input : op->inputs) {
      operands.push_back(at_step.contains(input) ? at_step[input] : Access::variable(program, input));
    }
    const Site site(op->source);
    at_step[op->output()] = emit(op->kind, operands, op->attributes);
  }
  return at_step[ops_.back()->output()];
}

}  // namespace refluent::ir
