// Applies an op's rule, and takes care of what rules leave out: masks and broadcasting.
#include <algorithm>

#include "backward/mask_rules.h"
#include "backward/masks.h"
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

// Undoes the broadcasting of an elementwise op's operand.
Cotangent fitted(const Vjp& v, size_t i, const Cotangent& cotangent) {
  if (!is_elementwise(v.op.kind) || !may_be_broadcast(v.op, v.op.inputs[i])) return cotangent;
  const Variable sum = reduce_like(cotangent.settled(), v.input(i));
  return v.activity.hazard(v.op.inputs[i]) == Hazard::kNone ? already_masked(sum, cotangent.scalar_mask())
                                                            : cotangent.summed_to(sum);
}

// The gradients that the rule gives of the wanted operands, each with the masks that `mask` adds.
template <typename Mask>
Contributions apply_rule(const Vjp& v, const Mask& mask) {
  const Rule rule = find_rule(v.op.kind);
  if (rule == nullptr) throw GradientError(describe(*v.op.source) + " has no gradient rule");
  const Variables gradients = rule(v);
  Contributions contributions;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i].valid() && v.wants(i)) contributions.emplace_back(v.op.inputs[i], mask(i, gradients[i]));
  }
  return contributions;
}

Contributions reverse_where(const Vjp& v, const Cotangent& given) {
  Contributions contributions;
  for (const size_t i : {1, 2}) {
    if (!v.wants(i)) continue;
    contributions.emplace_back(v.op.inputs[i], fitted(v, i, given.only_where(i == 1 ? v.x : emit(kInvert, {v.x}))));
  }
  return contributions;
}

// Whether the rule gives zero for zero, whatever the operands hold.
bool keeps_zeros(const Op& op) { return has(op.kind, Trait::kLinear | Trait::kMarker) || drops_elements(op); }

// A mask holds through these as it is, so it need not be applied yet.
Contributions reverse_elementwise(Vjp& v, const Cotangent& given) {
  v.grad = given.value;
  return apply_rule(v, [&](size_t i, const Variable& gradient) {
    const bool applied = (given.applied || !given.masked()) && keeps_zeros(v.op);
    const Variable condition = unbeaten(v, i);
    return fitted(v, i, (condition.valid() ? given.only_where(condition) : given).with_value(gradient, applied));
  });
}

Contributions reverse_across_elements(Vjp& v, const Cotangent& given) {
  bool changes_mask = given.masks_elements();
  for (size_t i = 0; i < v.op.inputs.size(); ++i) changes_mask |= v.wants(i) && needs_mask(v, i, given);
  v.grad = changes_mask ? given.settled() : given.value;
  if (v.op.kind == kCumulativeProd && given.masks_elements()) {
    // A factor that comes after every product with a say must not reach the others.
    const Cotangent masks = with_masks(v, 0, given, v.grad);
    v.x = where(as_flags(masks.mask), v.x, 1);
    return apply_rule(v, [&](size_t /*i*/, const Variable& gradient) { return masks.with_value(gradient, false); });
  }
  const bool applied = (changes_mask || given.applied) && keeps_zeros(v.op);
  return apply_rule(v, [&](size_t i, const Variable& gradient) {
    if (needs_mask(v, i, given)) return with_masks(v, i, given, gradient);
    return Cotangent{gradient, given.scalar_mask(), applied};
  });
}

Contributions reverse_several(Vjp& v, const Cotangents& given) {
  Variables settled;
  for (const Cotangent& cotangent : given) settled.push_back(cotangent.present() ? cotangent.settled() : Variable());
  v.grad = settled[0];
  v.grads = settled;
  const Variable arrived = any_arrived(given);
  return apply_rule(v, [&](size_t /*i*/, const Variable& gradient) { return Cotangent{gradient, arrived}; });
}

}  // namespace

Contributions reverse_primitive(const Reversal& reversal) {
  const Op& op = reversal.op;
  const Sweep& sweep = reversal.sweep;
  // An input of the pass is active even if the op that makes it lets no derivative through.
  bool passes = false;
  for (const Value* output : op.outputs) {
    for_each_source(output, [&](const Value* source, Edge edge, const Op& /*op*/) {
      passes |= is_differentiable(edge) && reversal.activity.contains(source);
    });
  }
  if (!passes) return {};
  require_allowed(op);

  Vjp v{.op = op,
        .activity = reversal.activity,
        .x = sweep.variable(op.inputs[0]),
        .output = sweep.variable(op.output()),
        .grad = {}};
  const auto is_float_value = [](const Value* value) { return is_float(value->type.dtype); };
  if (std::ranges::any_of(std::span(op.outputs).subspan(1), is_float_value)) {
    return reverse_several(v, reversal.cotangents);
  }
  const Cotangent& given = reversal.cotangents[0];
  if (op.kind == kWhere) return reverse_where(v, given);
  if (has(op.kind, Trait::kElementwise | Trait::kMarker)) return reverse_elementwise(v, given);
  if (op.kind != kAllReduce) return reverse_across_elements(v, given);
  // What has no say on this rank may have one on another, so no mask holds beyond the op.
  v.grad = given.settled();
  return apply_rule(v, [](size_t /*i*/, const Variable& gradient) { return Cotangent{gradient}; });
}

}  // namespace refluent::ir
