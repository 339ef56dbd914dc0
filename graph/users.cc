#include "graph/users.h"

#include <utility>

namespace refluent::ir {

Users::Users(const Values& targets, const Options& options) {
  const auto follows = [&](Edge edge) {
    return options.only_smooth ? is_differentiable(edge) : edge != Edge::kShape && edge != Edge::kTarget;
  };
  std::vector<const Value*> pending;
  const auto reach = [&](const Value* value) -> Node& {
    if (!contains(value)) pending.push_back(value);
    return nodes_[value];
  };
  for (const Value* target : targets) reach(target);
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (options.is_leaf && options.is_leaf(value)) {
      nodes_[value].is_leaf = true;
      continue;
    }
    for_each_gradient_source(value, [&](const Value* source, Edge edge, const Op& /*op*/) {
      if (follows(edge)) ++reach(source).count;
    });
  }

  // Now that the uses are counted, a second walk puts each in its place.
  const std::vector<const Value*> values = nodes_.keys();
  uint32_t total = 0;
  for (const Value* value : values) {
    Node& node = nodes_[value];
    node.first = total;
    total += std::exchange(node.count, 0);
  }
  uses_.resize(total);
  for (const Value* value : values) {
    if (nodes_[value].is_leaf) continue;
    for_each_gradient_source(value, [&](const Value* source, Edge edge, const Op& op) {
      if (!follows(edge)) return;
      Node& node = nodes_[source];
      uses_[node.first + node.count++] = {value, edge, &op};
    });
  }
}

std::span<const Users::Use> Users::of(const Value* value) const {
  const Node* node = nodes_.find(value);
  return node == nullptr ? std::span<const Use>() : std::span(uses_).subspan(node->first, node->count);
}

std::vector<const Value*> Users::smoothly_after(const Values& start) const {
  std::vector<const Value*> values(start.begin(), start.end());
  ValueTable<bool> seen;
  for (const Value* value : start) seen[value] = true;
  for (size_t i = 0; i < values.size(); ++i) {
    for (const Use& use : of(values[i])) {
      if (use.is_smooth() && !std::exchange(seen[use.user], true)) values.push_back(use.user);
    }
  }
  return values;
}

}  // namespace refluent::ir
