#include "lowering/placement.h"

#include <ranges>

namespace refluent::execution {

using enum ir::OpKind;

Placement::Placement(PlanBuilder& builder, const Schedule& schedule, const std::vector<Destination>& results)
    : builder_(builder) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].view.valid()) destinations_[schedule.results[i]].push_back(results[i]);
  }
  for (const Task& task : std::views::reverse(schedule.tasks)) {
    if (task.kind != Task::Kind::kOp) continue;
    if (task.op->kind == kConcat || task.op->kind == kReshape || task.op->kind == kPermute) pass_on(*task.op);
  }
}

std::span<const Destination> Placement::of(const ir::Value* value) const {
  const auto found = destinations_.find(value);
  return found == destinations_.end() ? std::span<const Destination>() : found->second;
}

void Placement::pass_on(const ir::Op& op) {
  std::vector<Destination>& own = destinations_[op.output()];
  const ir::Value* x = op.inputs[0];
  if (op.kind == kConcat) {
    if (own.empty()) own.push_back({builder_.temporary(op.output()->type)});
    const int64_t axis = op.attributes.integer("axis");
    int64_t start = 0;
    for (const ir::Value* piece : op.inputs) {
      const int64_t count = piece->type.shape[axis];
      destinations_[piece].push_back(pieces_[&op].emplace_back(own[0].view.sliced(axis, start, count)));
      start += count;
    }
  } else if (op.kind == kPermute) {
    const ir::Integers& axes = op.attributes.integers("axes");
    ir::Integers inverse(axes.size());
    for (size_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = static_cast<int64_t>(i);
    for (const Destination& place : own) destinations_[x].push_back({place.view.permuted(inverse), place.filled});
  } else {
    // Merging the heads of an attention: a product can write its rows where the reshape needs them.
    const ir::Op* permute = x->op != nullptr && x->op->kind == kPermute && x->block == op.parent ? x->op : nullptr;
    const ir::Value* product = permute != nullptr ? permute->inputs[0] : nullptr;
    if (own.empty() && product != nullptr && product->block == op.parent && product->op != nullptr &&
        product->op->kind == kMatmul && permute->attributes.integers("axes").back() == x->type.rank() - 1) {
      own.push_back({builder_.temporary(op.output()->type)});
    }
    for (const Destination& place : own) {
      if (const auto view = place.view.reshaped(x->type.shape)) destinations_[x].push_back({*view, place.filled});
    }
  }
}

}  // namespace refluent::execution
