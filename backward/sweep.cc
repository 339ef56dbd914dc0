#include "backward/sweep.h"

#include <algorithm>
#include <ranges>

#include "graph/messages.h"
#include "graph/op_table.h"

namespace refluent::ir {
namespace {

Contributions reverse_op(const Reversal& reversal) {
  const Op& op = reversal.op;
  if (is_loop(op.kind)) return reverse_loop(reversal);
  if (op.kind == OpKind::kCond) return reverse_cond(reversal);
  if (op.kind != OpKind::kCall) return reverse_primitive(reversal);
  return reversal.sweep.uses_gradient_block(op) ? reverse_custom(reversal) : reverse_call(reversal);
}

Values seeded(const Values& targets, const Cotangents& seeds) {
  Values values;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (seeds[i].present()) values.push_back(targets[i]);
  }
  return values;
}

}  // namespace

void require_allowed(const Op& op) {
  if (!op.attributes.has("refusal")) return;
  throw GradientError(fmt::format("no derivative passes {}: {}", describe(*op.source), op.attributes.text("refusal")));
}

Origins Reversal::active(std::span<Value* const> values) const {
  Origins found;
  for (Value* value : values) {
    if (activity.contains(value)) found.push_back({value, activity.hazard(value)});
  }
  return found;
}

Cotangents Sweep::through_open_blocks(const Values& targets, const Cotangents& seeds, const Values& inputs) {
  return run(Activity(graph(), seeded(targets, seeds), inputs), targets, seeds, inputs);
}

Cotangents Sweep::through_this_block(const Values& targets, const Cotangents& seeds, const Origins& inputs) {
  Values values;
  for (const Origin& input : inputs) values.push_back(input.value);
  return run(Activity(*graph().open.back().block, seeded(targets, seeds), inputs), targets, seeds, values);
}

Cotangents Sweep::run(const Activity& activity, const Values& targets, const Cotangents& seeds, const Values& inputs) {
  // Few cotangents are pending at any time, since each is dropped once its op has been reversed.
  std::unordered_map<const Value*, Cotangent> pending;
  ValueTable<bool> is_input;
  for (const Value* input : inputs) is_input[input] = true;
  const auto gather = [&](const Value* value, const Cotangent& cotangent) {
    if (!cotangent.present() || !activity.contains(value)) return;
    Cotangent& total = pending[value];
    total = total + cotangent;
  };
  const auto take = [&](const Values& values) {
    Cotangents cotangents;
    for (const Value* value : values) {
      const auto found = pending.find(value);
      cotangents.push_back(found == pending.end() ? Cotangent() : found->second);
      if (found != pending.end() && !is_input.contains(value)) pending.erase(found);
    }
    return cotangents;
  };
  const auto is_active = [&](const Value* value) { return activity.contains(value); };
  for (size_t i = 0; i < targets.size(); ++i) gather(targets[i], seeds[i]);

  for (Op* op : std::views::reverse(activity.ops())) {
    const Cotangents cotangents = take(op->outputs);
    if (std::ranges::none_of(cotangents, &Cotangent::present)) continue;
    const Site site(source_for_gradient_of(*op));
    for (size_t i = 0; is_observed() && i < cotangents.size(); ++i) {
      if (cotangents[i].present()) options_.observer(op->outputs[i], cotangents[i].settled());
    }
    if (std::ranges::none_of(op->inputs, is_active) && std::ranges::none_of(op->captures, is_active)) continue;
    for (const auto& [value, cotangent] : reverse_op({*this, *op, cotangents, activity})) gather(value, cotangent);
  }
  return take(inputs);
}

std::shared_ptr<const Source> Sweep::source_for_gradient_of(const Op& op) {
  const auto make = [&] {
    return std::make_shared<Source>(caller_->function, caller_->file, caller_->line, op.source);
  };
  // Ops that share a source must share its gradient's, but most have one to themselves.
  if (op.source.use_count() == 1) return make();
  std::shared_ptr<const Source>& source = sources_[op.source.get()];
  if (!source) source = make();
  return source;
}

}  // namespace refluent::ir
