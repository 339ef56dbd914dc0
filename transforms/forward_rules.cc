// An elementwise op's gradient rule is its forward rule too, and a linear or bilinear op applies itself again. The
// forward form of anything else is the transpose of its gradient.
#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "backward/masks.h"
#include "backward/rules.h"
#include "backward/sweep.h"
#include "graph/op_table.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/support.h"
#include "transforms/tangents.h"

namespace refluent::ir {
namespace {

using enum OpKind;

Variables inputs_of(const Jvp& j) {
  Variables inputs;
  for (Value* input : j.op.inputs) inputs.push_back(j.variable(input));
  return inputs;
}

Tangent operator+(const Tangent& a, const Tangent& b) {
  if (!a.present() || !b.present()) return a.present() ? a : b;
  return {emit(kAdd, {a.value, b.value}), mask_union(a.mask, b.mask)};
}

Variable flags_of(const Jvp& j, const Tangent& tangent) {
  return tangent.mask.valid() ? as_flags(tangent.mask) : scalar(j.program, tangent.present(), DType::kBool);
}

Variables by_gradient_rule(const Jvp& j, size_t operand, const Variables& gradients) {
  return find_rule(j.op.kind)({.op = j.op,
                               .activity = j.activity,
                               .x = j.variable(j.op.inputs[0]),
                               .output = j.variable(j.op.output()),
                               .grad = gradients[0],
                               .grads = gradients,
                               .only = operand});
}

Tangent through_where(const Jvp& j) {
  const Variable condition = j.variable(j.op.inputs[0]);
  const Tangent& a = j.operands[1];
  const Tangent& b = j.operands[2];
  const Variable value = where(condition, a.present() ? Operand(a.value) : 0, b.present() ? Operand(b.value) : 0);
  const bool is_whole = a.present() && b.present() && !a.mask.valid() && !b.mask.valid();
  if (is_whole || !j.makes_masks) return {value};
  const Variable if_true = flags_of(j, a);
  return {value, where(condition, if_true, flags_of(j, b))};
}

// The slope at the kink is a convention, which must not hide an infinite tangent.
Tangent through_relu(const Jvp& j) {
  const Variable x = j.variable(j.op.inputs[0]);
  const Tangent& given = j.operands[0];
  const Variable is_flat = (x < 0) | ((x == 0) & isfinite(given.value));
  const Variable value = where(is_flat, 0, given.value * astype(x != 0, x.dtype()));
  return {value, j.makes_masks ? mask_intersection(given.mask, !is_flat) : Variable()};
}

Tangent through_operand(const Jvp& j, size_t i) {
  const Tangent& given = j.operands[i];
  if (j.op.kind == kAsType) return {cast(given.value, j.op.output()->type.dtype), given.mask};
  Tangent term{by_gradient_rule(j, i, {given.value})[i], given.mask};
  if (term.mask.valid() && Hazards().of(j.op, j.op.inputs[i]) != Hazard::kNone) {
    term.value = where(as_flags(term.mask), term.value, 0);
  }
  if (j.makes_masks && (j.op.kind == kMaximum || j.op.kind == kMinimum)) {
    const Variable own = j.variable(j.op.inputs[i]);
    const Variable other = j.variable(j.op.inputs[1 - i]);
    term.mask = mask_intersection(term.mask, !(j.op.kind == kMaximum ? own < other : other < own));
  }
  return term;
}

Tangent through_elementwise(const Jvp& j) {
  if (j.op.kind == kRelu) return through_relu(j);
  Tangent total = j.op.kind == kWhere ? through_where(j) : Tangent();
  for (size_t i = 0; i < j.operands.size() && j.op.kind != kWhere; ++i) {
    if (j.operands[i].present()) total = total + through_operand(j, i);
  }
  // An operand that does not move may be the larger one.
  const Type& type = j.op.output()->type;
  const auto is_covered = [&](size_t i) { return j.operands[i].present() || j.op.inputs[i]->type.rank() == 0; };
  const bool is_whole = type.is_static() || std::ranges::all_of(axis_range(0, std::ssize(j.operands)), is_covered);
  if (total.value.shape() != type.shape || !is_whole) {
    total.value = emit(j.program, kBroadcastTo, {total.value}, {}, j.variable(j.op.output()).sizes());
  }
  return total;
}

// It does to the counts of a mask what it does to elements.
Tangent through_linear(const Jvp& j) {
  Variables values = inputs_of(j);
  Variables counts = values;
  bool has_zeros = j.op.kind == kUnslice || j.op.kind == kScatterAdd;
  const bool keeps_scalar_mask = !has_zeros && j.op.operands().size() == 1;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!is_float(values[i].dtype())) continue;
    has_zeros |= !j.operands[i].present() || j.operands[i].mask.valid();
    values[i] = j.operands[i].present() ? j.operands[i].value : zeros_like(values[i]);
  }
  const Variable value = emit(j.op.kind, values, j.op.attributes);
  if (!has_zeros || !j.makes_masks || has(j.op.kind, Trait::kEffectful)) return {value};
  if (keeps_scalar_mask && j.operands[0].mask.rank() == 0) return {value, j.operands[0].mask};
  for (size_t i = 0; i < values.size(); ++i) {
    if (is_float(values[i].dtype())) counts[i] = spread_over(flags_of(j, j.operands[i]), values[i]);
  }
  return {value, emit(j.op.kind, counts, j.op.attributes)};
}

Tangent through_product(const Jvp& j) {
  Tangent total;
  for (const size_t i : {0, 1}) {
    const Tangent& given = j.operands[i];
    if (!given.present()) continue;
    Variables factors = inputs_of(j);
    factors[i] = given.value;
    Tangent term{emit(j.op.kind, factors, j.op.attributes)};
    if (given.mask.valid() && j.needs_all_masks) {
      factors[i] = spread_over(as_flags(given.mask), given.value);
      factors[1 - i] = spread_over({}, factors[1 - i]);
      // A library's sum of products need not be exact.
      term.mask = emit(j.op.kind, factors, j.op.attributes) > 0.5;
    }
    total = total + term;
  }
  return total;
}

// The transpose is that of what a gradient block computes, whatever gradient a call within it claims to have.
void drop_custom_gradients(const Block& block, size_t first, std::unordered_set<const Value*>& moving) {
  const auto moves = [&](const Value* value) { return moving.contains(value); };
  for (Op* op : block.ops | std::views::drop(first)) {
    if (std::ranges::none_of(op->inputs, moves) && std::ranges::none_of(op->captures, moves)) continue;
    if (op->kind == kShapeOf) continue;
    if (op->kind == kCall) op->blocks.resize(1);
    for (const Block* inner : op->blocks) {
      moving.insert(inner->arguments.begin(), inner->arguments.end());
      drop_custom_gradients(*inner, 0, moving);
    }
    if (!op->blocks.empty()) op->captures = free_values(op->blocks);
    moving.insert(op->outputs.begin(), op->outputs.end());
  }
}

// For a call whose gradient block is used up.
Values pull_back_through_body(const Jvp& j, const Variables& weights) {
  Sweep sweep(j.program, {.spent = j.spent});
  Copier copier(sweep.graph(), Copier::Copies::kIndependent);
  const Block& body = *j.op.blocks[0];
  Origins sources;
  for (const Value* argument : body.arguments) {
    Value* copy = Access::value(identity(j.variable(j.op.inputs[argument->index])));
    copier.map(argument, copy);
    if (j.operands[argument->index].present()) sources.push_back({copy});
  }
  Cotangents seeds;
  for (const Variable& weight : weights) seeds.push_back({weight});
  const Cotangents found = sweep.through_this_block(copier.inline_block(body), seeds, sources);
  Values gradients(j.operands.size());
  for (size_t i = 0, next = 0; i < gradients.size(); ++i) {
    if (j.operands[i].present())
      gradients[i] = Access::value(found[next++].settled_or_zeros(j.variable(j.op.inputs[i])));
  }
  return gradients;
}

// The gradients of the operands that move, given those of the results.
Values pull_back(const Jvp& j, const Variables& weights) {
  if (j.spent.contains(j.op)) return pull_back_through_body(j, weights);
  Values gradients(j.operands.size());
  if (j.op.kind == kCall) {
    const Block& block = *j.op.blocks[1];
    Values given = j.op.inputs;
    given.insert(given.end(), j.op.outputs.begin(), j.op.outputs.end());
    for (Value* output : j.op.outputs) {
      const Variable& weight = weights[output->index];
      given.push_back(Access::value(weight.valid() ? weight : zeros_like(j.variable(output))));
    }
    Copier copier(*Access::graph(j.program), Copier::Copies::kIndependent);
    for (const Value* argument : block.arguments) copier.map(argument, given[argument->index]);
    const Block& here = *Access::graph(j.program)->open.back().block;
    const size_t first = here.ops.size();
    gradients = copier.inline_block(block);
    std::unordered_set<const Value*> moving(given.end() - std::ssize(j.op.outputs), given.end());
    drop_custom_gradients(here, first, moving);
    return gradients;
  }
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (j.operands[i].present()) gradients[i] = Access::value(by_gradient_rule(j, i, weights)[i]);
  }
  return gradients;
}

// A gradient is linear in the results' weights, and differentiating it by them transposes it.
Tangents by_transposing(const Jvp& j) {
  Sweep sweep(j.program, {});
  const Hazard hazard = j.needs_all_masks ? Hazard::kAnywhere : Hazard::kNone;
  Origins results;
  for (Value* output : j.op.outputs) {
    if (j.wanted[output->index]) results.push_back({output, hazard});
  }
  const auto body = [&] {
    Variables weights(j.op.outputs.size());
    Origins sources;
    for (const Origin& result : results) {
      const Variable& weight = weights[result.value->index] = identity(zeros_like(j.variable(result.value)));
      sources.push_back({Access::value(weight), hazard});
    }
    const Values gradients = pull_back(j, weights);
    Values targets;
    Cotangents seeds;
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!j.operands[i].present()) continue;
      targets.push_back(gradients[i]);
      seeds.push_back(already_masked(j.operands[i].value, {}, j.operands[i].mask));
    }
    return sweep.through_this_block(targets, seeds, sources);
  };
  const std::string name = j.op.kind == kCall ? j.op.attributes.text("name") : std::string(info(j.op.kind).name);
  Tangents tangents(j.op.outputs.size());
  for (const auto& [result, found] : gradient_call(sweep, name + "_forward", results, body)) {
    tangents[result->index] = {spending(j.op, found.value), j.makes_masks ? found.mask : Variable()};
  }
  return tangents;
}

}  // namespace

Tangents apply_forward_rule(const Jvp& given) {
  const OpKind kind = given.op.kind;
  require_allowed(given.op);
  if (has(kind, Trait::kMarker)) return {given.operands[kind == kAssign ? 1 : 0]};
  if (is_elementwise(kind)) return {through_elementwise(given)};
  if (has(kind, Trait::kLinear)) return {through_linear(given)};
  return has(kind, Trait::kBilinear) ? Tangents{through_product(given)} : by_transposing(given);
}

}  // namespace refluent::ir
