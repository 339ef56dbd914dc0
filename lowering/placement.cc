#include "lowering/placement.h"

#include <ranges>
#include <unordered_set>

#include "graph/op_table.h"

namespace refluent::execution {
namespace {

using enum ir::OpKind;

// Making it is free if each piece can be computed in its place.
bool needs_copies(const ir::Op& concat) {
  return std::ranges::any_of(concat.inputs, [&](const ir::Value* piece) {
    return piece->op == nullptr || piece->block != concat.parent || has(piece->op->kind, ir::Trait::kRearrangement);
  });
}

/// Follows the tasks backwards, and knows which values must lie in one place for what has been seen.
class Wholes {
 public:
  explicit Wholes(const Schedule& schedule) : values_(schedule.results.begin(), schedule.results.end()) {
    for (const Task& task : schedule.commit) task.for_each_read([&](const ir::Value* value) { values_.insert(value); });
  }

  /// True if the task is a rearrangement whose result may be left in pieces.
  bool leaves_in_pieces(const Task& task) {
    constexpr size_t kFewPieces = 8;
    if (task.kind == Task::Kind::kOp && !task.op->outputs.empty() && !values_.contains(task.op->output())) {
      const ir::Op& op = *task.op;
      if (op.kind == kPermute || (op.kind == kSlice && op.attributes.integer("step") == 1)) return true;
      if (op.kind == kConcat && op.inputs.size() <= kFewPieces && needs_copies(op)) return true;
    }
    task.for_each_read([&](const ir::Value* value) {
      if (task.kind != Task::Kind::kRegion || value->type.shape != task.group.domain->type.shape) values_.insert(value);
    });
    return false;
  }

 private:
  std::unordered_set<const ir::Value*> values_;
};

}  // namespace

Placement::Placement(PlanBuilder& builder, const Schedule& schedule, const std::vector<Destination>& results)
    : builder_(builder) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].view.valid()) destinations_[schedule.results[i]].push_back(results[i]);
  }
  const auto joins = [](const Task& task) { return task.kind == Task::Kind::kOp && task.op->kind == kConcat; };
  std::optional<Wholes> wholes;
  if (builder.cache().device().reads_pieces() && std::ranges::any_of(schedule.tasks, joins)) wholes.emplace(schedule);
  for (const Task& task : std::views::reverse(schedule.tasks)) {
    if ((wholes && wholes->leaves_in_pieces(task)) || task.kind != Task::Kind::kOp) continue;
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
  ir::Symbols& sizes = builder_.sizes();
  if (op.kind == kConcat) {
    if (own.empty()) own.push_back({builder_.temporary(op.output()->type)});
    const int64_t axis = op.attributes.integer("axis");
    int64_t start = 0;
    for (const ir::Value* piece : op.inputs) {
      const int64_t count = piece->type.shape[axis];
      destinations_[piece].push_back(pieces_[&op].emplace_back(own[0].view.sliced(axis, start, count, 1, sizes)));
      start = sizes.sum(start, count);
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
      if (const auto view = place.view.reshaped(x->type.shape, sizes))
        destinations_[x].push_back({*view, place.filled});
    }
  }
}

}  // namespace refluent::execution
