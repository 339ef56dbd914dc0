#include "backward/activity.h"

#include <algorithm>

#include "backward/horizon.h"
#include "graph/users.h"

namespace refluent::ir {
namespace {

bool lies_within(const Value* value, const Block* outer) {
  const Block* block = value->block;
  while (block != nullptr && block != outer) block = block->parent;
  return block == outer;
}

}  // namespace

Activity::Activity(const Graph& graph, const Values& targets, const Values& inputs) {
  Origins origins;
  for (Value* input : inputs) origins.push_back({input});
  Horizon horizon(graph, inputs);
  spread(targets, origins, [&](const Value* value) { return horizon.hides(value); });
  std::vector<const Block*> blocks;
  for (const OpenBlock& open : graph.open) blocks.push_back(open.block);
  list_ops(blocks);
}

Activity::Activity(const Block& block, const Values& targets, const Origins& inputs) {
  spread(targets, inputs, [&](const Value* value) { return !lies_within(value, &block); });
  list_ops({&block});
}

Hazard Activity::hazard(const Value* value) const {
  const Hazard* found = hazards_.find(value);
  return found != nullptr ? *found : Hazard::kNone;
}

void Activity::spread(const Values& targets, const Origins& inputs, const std::function<bool(const Value*)>& is_leaf) {
  const Users users(targets, {.only_smooth = true, .is_leaf = is_leaf});
  std::vector<const Value*> pending;
  const auto reach = [&](const Value* value, Hazard hazard) {
    const Hazard* known = hazards_.find(value);
    if ((known != nullptr && *known >= hazard) || !is_float(value->type.dtype)) return;
    hazards_[value] = hazard;
    pending.push_back(value);
  };
  for (const Origin& input : inputs) {
    if (users.contains(input.value)) reach(input.value, input.hazard);
  }
  Hazards slopes;
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    const Hazard behind = hazard(value);
    for (const Users::Use& use : users.of(value)) {
      reach(use.user, passes_masks(*use.op) ? std::max(behind, slopes.of(*use.op, value)) : Hazard::kNone);
    }
  }
}

void Activity::list_ops(const std::vector<const Block*>& blocks) {
  const auto is_listed = [&](const Value* value) {
    return value->op != nullptr && contains(value) && std::ranges::find(blocks, value->block) != blocks.end();
  };
  const auto first_id = [](const Op* op) { return op->output()->id; };
  for (const Value* value : hazards_.keys()) {
    if (is_listed(value)) ops_.push_back(value->op);
  }
  // An output that a loop gained later is out of turn.
  if (!std::ranges::is_sorted(ops_, {}, first_id)) std::ranges::sort(ops_, {}, first_id);
  ops_.erase(std::ranges::unique(ops_).begin(), ops_.end());

  const auto follows_its_sources = [&](const Op* op) {
    const auto is_later = [&](const Value* value) { return is_listed(value) && first_id(value->op) > first_id(op); };
    return std::ranges::none_of(op->inputs, is_later) && std::ranges::none_of(op->captures, is_later);
  };
  if (std::ranges::all_of(ops_, follows_its_sources)) return;
  // Ops were inserted among older ones, so ids do not give their order.
  ops_.clear();
  for (const Block* block : blocks) {
    for (Op* op : block->ops) {
      if (std::ranges::any_of(op->outputs, is_listed)) ops_.push_back(op);
    }
  }
}

}  // namespace refluent::ir
