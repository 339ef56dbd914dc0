// Applies an op's rule, and takes care of what rules leave out: masks, broadcasting and unwanted gradients.
#include "backward/rules.h"
#include "backward/sweep.h"
#include "graph/dependencies.h"
#include "graph/messages.h"
#include "graph/op_table.h"
#include "ops/elementwise.h"

namespace refluent::ir {
namespace {

using enum OpKind;

bool may_be_broadcast(const Op& op, const Value* operand) {
  const Shape& shape = operand->type.shape;
  if (shape != op.output()->type.shape) return true;
  return std::ranges::any_of(op.inputs, [&](const Value* other) {
    return other != operand && !std::equal(other->type.shape.rbegin(), other->type.shape.rend(), shape.rbegin(),
                                           [](int64_t theirs, int64_t own) { return own != kUnknown || theirs == 1; });
  });
}

// A mask goes through a linear op as numbers: it holds wherever any element that it held for arrives.
Variable mask_as_numbers(const Cotangent& cotangent) {
  return broadcast_like(astype(cotangent.mask, cotangent.value.dtype()), cotangent.value);
}

Cotangent unbroadcast(const Cotangent& cotangent, const Variable& operand) {
  const Variable mask = cotangent.masks_elements() ? reduce_like(mask_as_numbers(cotangent), operand) > 0 : Variable();
  return already_masked(reduce_like(cotangent.settled(), operand), cotangent.scalar_mask(), mask);
}

Cotangents apply_rule(const Sweep& sweep, const Op& op, const Cotangent& cotangent) {
  if (op.kind == kWhere) {
    const Variable condition = sweep.variable(op.inputs[0]);
    return {{}, cotangent.only_where(condition), cotangent.only_where(emit(kInvert, {condition}))};
  }
  const Rule rule = find_rule(op.kind);
  if (rule == nullptr) throw GradientError(describe(*op.source) + " has no gradient rule");
  const auto apply = [&](const Variable& grad) {
    return rule({op, sweep.variable(op.inputs[0]), sweep.variable(op.output()), grad});
  };

  // What has no say on this rank may have one on another, so no mask holds beyond the op.
  if (op.kind == kAllReduce) return {{apply(cotangent.settled())[0]}};

  Cotangents results;
  if (has(op.kind, Trait::kElementwise | Trait::kMarker) || !cotangent.masks_elements()) {
    for (const Variable& grad : apply(cotangent.value)) {
      results.push_back({grad, cotangent.mask, cotangent.applied && grad.is(cotangent.value), cotangent.arrived});
    }
    return results;
  }
  for (const Variable& grad : apply(cotangent.settled())) results.push_back(already_masked(grad, cotangent.arrived));
  if (has(op.kind, Trait::kRearrangement)) {
    const Variables masks = apply(mask_as_numbers(cotangent));
    for (size_t i = 0; i < masks.size(); ++i) results[i].mask = masks[i] > 0;
  }
  return results;
}

// Rules give every operand's gradient, which keeps them short. This takes back the ops of those that are not wanted.
void discard_unused(Block& block, size_t first_new, const Contributions& wanted) {
  std::unordered_set<const Value*> used;
  for (const auto& [value, cotangent] : wanted) {
    used.insert(Access::value(cotangent.value));
    if (cotangent.masked()) used.insert(Access::value(cotangent.mask));
    if (cotangent.arrived.valid()) used.insert(Access::value(cotangent.arrived));
  }
  std::vector<Op*> kept;
  for (; block.ops.size() > first_new; block.ops.pop_back()) {
    Op* op = block.ops.back();
    if (!op->blocks.empty() || used.contains(op->output())) {
      kept.push_back(op);
      used.insert(op->inputs.begin(), op->inputs.end());
      used.insert(op->captures.begin(), op->captures.end());
    } else {
      op->output()->block = nullptr;
    }
  }
  block.ops.insert(block.ops.end(), kept.rbegin(), kept.rend());
}

}  // namespace

Contributions reverse_primitive(const Reversal& reversal) {
  const Op& op = reversal.op;
  // An input of the pass is active even if the op that makes it lets no derivative through.
  bool passes = false;
  for_each_source(op.output(), [&](const Value* source, Edge edge, const Op& /*op*/) {
    passes |= (edge == Edge::kSmooth || edge == Edge::kPrevious) && reversal.activity.contains(source);
  });
  if (!passes) return {};

  Block& block = *reversal.sweep.graph().open.back().block;
  const size_t first_new = block.ops.size();
  const Cotangents results = apply_rule(reversal.sweep, op, reversal.cotangents[0]);
  Contributions contributions;
  for (size_t i = 0; i < results.size(); ++i) {
    Value* operand = op.inputs[i];
    if (!results[i].present() || !reversal.activity.contains(operand)) continue;
    const bool broadcast = is_elementwise(op.kind) && may_be_broadcast(op, operand);
    contributions.emplace_back(operand,
                               broadcast ? unbroadcast(results[i], reversal.sweep.variable(operand)) : results[i]);
  }
  discard_unused(block, first_new, contributions);
  return contributions;
}

}  // namespace refluent::ir
