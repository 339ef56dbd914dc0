#include "inspect/users.h"

#include "backward/paths.h"

namespace refluent::inspect {

Users::Users(const ir::Values& targets) {
  std::vector<const ir::Value*> pending;
  for (const ir::Value* target : targets) {
    if (uses_.try_emplace(target).second) pending.push_back(target);
  }
  while (!pending.empty()) {
    const ir::Value* value = pending.back();
    pending.pop_back();
    ir::for_each_gradient_source(value, [&](const ir::Value* source, ir::Edge edge, const ir::Op& op) {
      if (edge == ir::Edge::kShape || edge == ir::Edge::kTarget) return;
      const auto [entry, is_new] = uses_.try_emplace(source);
      entry->second.push_back({value, edge, &op});
      if (is_new) pending.push_back(source);
    });
  }
  for (auto& entry : uses_) std::ranges::stable_sort(entry.second, {}, [](const Use& use) { return use.user->id; });
}

std::span<const Users::Use> Users::of(const ir::Value* value) const {
  const auto found = uses_.find(value);
  return found == uses_.end() ? std::span<const Use>() : found->second;
}

std::vector<const ir::Value*> Users::smoothly_after(const ir::Values& start) const {
  std::vector<const ir::Value*> values(start.begin(), start.end());
  std::unordered_set<const ir::Value*> seen(start.begin(), start.end());
  for (size_t i = 0; i < values.size(); ++i) {
    for (const Use& use : of(values[i])) {
      if (use.is_smooth() && seen.insert(use.user).second) values.push_back(use.user);
    }
  }
  return values;
}

}  // namespace refluent::inspect
