#include "backward/sweep.h"

#include <ranges>

#include "graph/op_table.h"

namespace refluent::ir {
namespace {

Contributions reverse_op(const Reversal& reversal) {
  const OpKind kind = reversal.op.kind;
  if (is_loop(kind)) return reverse_loop(reversal);
  if (kind == OpKind::kCond) return reverse_cond(reversal);
  return kind == OpKind::kCall ? reverse_call(reversal) : reverse_primitive(reversal);
}

}  // namespace

Values Reversal::active(std::span<Value* const> values) const {
  Values found;
  std::ranges::copy_if(values, std::back_inserter(found), [&](const Value* value) { return activity.contains(value); });
  return found;
}

Cotangents Sweep::through_open_blocks(const Values& targets, const Cotangents& seeds, const Values& inputs) {
  std::vector<Op*> ops;
  for (const OpenBlock& open : graph().open) ops.insert(ops.end(), open.block->ops.begin(), open.block->ops.end());
  return run(ops, targets, seeds, inputs, nullptr);
}

Cotangents Sweep::through_this_block(const Values& targets, const Cotangents& seeds, const Values& inputs) {
  const Block* block = graph().open.back().block;
  return run(std::vector(block->ops), targets, seeds, inputs, block);
}

Cotangents Sweep::run(const std::vector<Op*>& ops, const Values& targets, const Cotangents& seeds, const Values& inputs,
                      const Block* within) {
  Values seeded;
  for (size_t i = 0; i < targets.size(); ++i) {
    if (seeds[i].present()) seeded.push_back(targets[i]);
  }
  const Activity activity(seeded, inputs, within);

  std::unordered_map<const Value*, Cotangent> gathered;
  const auto gather = [&](const Value* value, const Cotangent& cotangent) {
    if (cotangent.present() && activity.contains(value)) gathered[value] = gathered[value] + cotangent;
  };
  const auto cotangents_of = [&](const Values& values) {
    Cotangents cotangents;
    for (const Value* value : values) {
      const auto found = gathered.find(value);
      cotangents.push_back(found == gathered.end() ? Cotangent() : found->second);
    }
    return cotangents;
  };
  for (size_t i = 0; i < targets.size(); ++i) gather(targets[i], seeds[i]);

  for (Op* op : std::views::reverse(ops)) {
    const Cotangents cotangents = cotangents_of(op->outputs);
    if (std::ranges::none_of(cotangents, &Cotangent::present)) continue;
    const Site site(source_for_gradient_of(*op));
    for (size_t i = 0; observer_ && i < cotangents.size(); ++i) {
      if (cotangents[i].present()) observer_(op->outputs[i], cotangents[i].settled());
    }
    const Reversal reversal{*this, *op, cotangents, activity};
    if (reversal.active(op->inputs).empty() && reversal.active(op->captures).empty()) continue;
    for (const auto& [value, cotangent] : reverse_op(reversal)) gather(value, cotangent);
  }
  return cotangents_of(inputs);
}

std::shared_ptr<const Source> Sweep::source_for_gradient_of(const Op& op) {
  std::shared_ptr<const Source>& source = sources_[op.source.get()];
  if (!source) source = std::make_shared<Source>(caller_->function, caller_->file, caller_->line, op.source);
  return source;
}

}  // namespace refluent::ir
