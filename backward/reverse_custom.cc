// The gradient of a call that has a gradient block is a copy of that block.
#include <algorithm>
#include <unordered_map>

#include "backward/masks.h"
#include "backward/sweep.h"
#include "graph/calls.h"
#include "graph/copier.h"
#include "graph/op_table.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/support.h"

namespace refluent::ir {
namespace {

using enum OpKind;

// Copies a gradient block, and carries the masks of its cotangents forwards through each op that is linear in them. So
// a zero that had no say stays zero when the block multiplies it by infinity, just as in a rule of ours.
class MaskedCopier {
 public:
  explicit MaskedCopier(const Sweep& sweep) : sweep_(sweep), copier_(sweep.graph()) {}

  void map(const Value* from, const Cotangent& to) {
    copier_.map(from, Access::value(to.value));
    if (to.masked()) masked_[from] = to;
  }

  Cotangents inline_block(const Block& block) {
    for (Op* op : block.ops) copy(*op);
    Cotangents results;
    for (Value* result : block.results) results.push_back(copy_of(result));
    return results;
  }

 private:
  Cotangent copy_of(Value* value) const {
    const auto found = masked_.find(value);
    return found != masked_.end() ? found->second : Cotangent{sweep_.variable(copier_(value))};
  }

  // The operand whose mask the result has too, without its being applied first.
  const Value* scaled_operand(const Op& op) const {
    if (op.kind == kMultiply) return op.inputs[masked_.contains(op.inputs[0]) ? 0 : 1];
    if (op.kind == kDivide) return op.inputs[0] != op.inputs[1] ? op.inputs[0] : nullptr;
    const bool converts = op.kind == kAsType && is_float(op.output()->type.dtype);
    const bool repeats = has(op.kind, Trait::kMarker) || op.kind == kBroadcastTo;
    return converts || repeats || op.kind == kNegative ? op.inputs[0] : nullptr;
  }

  void copy(Op& op) {
    Values masked = op.inputs;
    masked.insert(masked.end(), op.captures.begin(), op.captures.end());
    std::erase_if(masked, [&](const Value* value) { return !masked_.contains(value); });
    const auto masks_elements = [&](const Value* value) { return masked_.at(value).masks_elements(); };
    // A kernel that runs a call whole knows nothing of masks, so the body stands in for it.
    if (op.kind == kCall && op.blocks.size() == 1 && !op.attributes.flag("recompute") && !is_product_call(op) &&
        std::ranges::any_of(masked, masks_elements)) {
      for (const Value* argument : op.blocks[0]->arguments) map(argument, copy_of(op.inputs[argument->index]));
      const Cotangents results = inline_block(*op.blocks[0]);
      for (const Value* output : op.outputs) map(output, results[output->index]);
      return;
    }

    const Value* scaled = masked.empty() ? nullptr : scaled_operand(op);
    for (const Value* value : masked) {
      const Cotangent& given = masked_.at(value);
      copier_.map(value, Access::value(value == scaled || op.kind == kShapeOf ? given.value : given.settled()));
    }
    copier_.inline_block({.ops = {&op}});
    if (masked.empty() || !op.blocks.empty()) return;
    const Variable result = sweep_.variable(copier_(op.output()));
    if (const auto found = masked_.find(scaled); found != masked_.end()) {
      map(op.output(), found->second.with_value(result, found->second.applied && has(op.kind, Trait::kLinear)));
    } else if (has(op.kind, Trait::kLinear) && !has(op.kind, Trait::kEffectful) && is_float(result.dtype())) {
      map(op.output(), through_linear(op, result));
    }
  }

  Cotangent through_linear(const Op& op, const Variable& result) const {
    const Cotangent first = copy_of(op.inputs[0]);
    if (op.kind == kAdd || op.kind == kSubtract) return with_masks_of_sum(first, copy_of(op.inputs[1]), result);
    if (op.kind == kSum || op.kind == kReduceTo) return first.summed_to(result, op.kind == kSum);
    if (op.kind == kWhere) {
      const Variable if_true = flags_of(op.inputs[1]);
      return already_masked(result, {}, where(first.value, if_true, flags_of(op.inputs[2])));
    }
    if (is_elementwise(op.kind)) return {result};
    if (op.operands().size() == 1 && !first.masks_elements()) return already_masked(result, first.mask);
    // The rest move elements or add them up, and do the same to counts.
    Variables counts;
    for (Value* input : op.inputs) {
      const Variable given = copy_of(input).value;
      counts.push_back(is_float(given.dtype()) ? spread_over(flags_of(input), given) : given);
    }
    return already_masked(result, {}, emit(op.kind, counts, op.attributes));
  }

  // A constant zero has no say either.
  Variable flags_of(Value* value) const {
    if (masked_.contains(value)) return as_flags(masked_.at(value).mask);
    return scalar(sweep_.program(), !is_zero(value), DType::kBool);
  }

  const Sweep& sweep_;
  Copier copier_;
  std::unordered_map<const Value*, Cotangent> masked_;  // By the value of the block that is copied.
};

// Sizes that were unknown when a gradient block was built are checked when they are known.
Variable checked_like(Variable gradient, const Variable& argument) {
  if (Access::value(gradient)->type.is_static() && Access::value(argument)->type.is_static()) return gradient;
  const Program program = gradient.program();
  for (int axis = 0; axis < argument.rank(); ++axis) {
    if (argument.size(axis).known() && gradient.size(axis).known()) continue;
    const Variable agree = gradient.size(axis).in(program) == argument.size(axis).in(program);
    gradient = emit(kCheck, {gradient, agree},
                    {{"message", "its gradient function gives a value of another shape than the argument's"}});
  }
  return reshaped(gradient, argument.sizes());
}

}  // namespace

Contributions reverse_custom(const Reversal& reversal) {
  const Op& op = reversal.op;
  const Sweep& sweep = reversal.sweep;
  // This holds whatever the block does.
  const Variable arrived = any_arrived(reversal.cotangents);
  Cotangents arguments;
  for (Value* input : op.inputs) arguments.push_back({sweep.variable(input)});
  for (Value* output : op.outputs) arguments.push_back({sweep.variable(output)});
  for (Value* output : op.outputs) {
    const Cotangent& given = reversal.cotangents[output->index];
    if (!given.present()) {
      arguments.push_back(already_masked(zeros_like(sweep.variable(output)), given.presence(sweep.program())));
    } else {
      arguments.push_back(given.masks_elements() || op.outputs.size() > 1 ? given : Cotangent{given.settled()});
    }
  }

  const auto body = [&] {
    MaskedCopier copier(sweep);
    for (const Value* argument : op.blocks[1]->arguments) copier.map(argument, arguments[argument->index]);
    const Cotangents results = copier.inline_block(*op.blocks[1]);
    Cotangents wanted;
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      if (!reversal.activity.contains(op.inputs[i])) continue;
      const Variable gradient = checked_like(results[i].settled(), sweep.variable(op.inputs[i]));
      wanted.push_back(results[i].with_value(spending(op, gradient), true));
    }
    return wanted;
  };
  Contributions contributions =
      gradient_call(sweep, op.attributes.text("name") + "_gradient", reversal.active(op.inputs), body);
  for (auto& [value, cotangent] : contributions) {
    if (arrived.valid()) cotangent = cotangent.only_where(arrived);
  }
  return contributions;
}

}  // namespace refluent::ir
