#include "backward/spent_rules.h"

#include <utility>

#include "graph/dependencies.h"
#include "graph/value_table.h"

namespace refluent::ir {
namespace {

std::unordered_set<int64_t> numbers_behind(Values pending) {
  std::unordered_set<int64_t> numbers;
  ValueTable<bool> seen;
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    const Op* op = value->op;
    if (op != nullptr && op->attributes.has("spends")) numbers.insert(op->attributes.integer("spends"));
    for_each_source(value, [&](Value* source, Edge edge, const Op& /*op*/) {
      if ((is_differentiable(edge) || edge == Edge::kTarget) && !std::exchange(seen[source], true))
        pending.push_back(source);
    });
  }
  return numbers;
}

}  // namespace

bool SpentRules::contains(const Op& call) {
  if (!call.attributes.has("once")) return false;
  if (!numbers_) numbers_ = numbers_behind(targets_);
  return numbers_->contains(call.attributes.integer("once"));
}

Variable spending(const Op& call, const Variable& derivative) {
  if (!call.attributes.has("once")) return derivative;
  return emit(OpKind::kIdentity, {derivative}, {{"spends", call.attributes.integer("once")}});
}

}  // namespace refluent::ir
