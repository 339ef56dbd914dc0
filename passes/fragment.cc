#include "passes/fragment.h"

#include "graph/dependencies.h"
#include "graph/op_table.h"

namespace refluent::passes {

Fragment fragment_of(const ir::Graph& graph, const ir::Block& block) {
  Fragment fragment{&graph, block.ops, block.arguments, block.results};
  if (const ir::Op* owner = block.owner) {
    fragment.arguments.insert(fragment.arguments.end(), owner->captures.begin(), owner->captures.end());
  }
  return fragment;
}

bool starts_at_run_time(const ir::Op& op) {
  return (op.kind == ir::OpKind::kSlice || op.kind == ir::OpKind::kUnslice) &&
         op.attributes.integers("sizes")[0] == ir::kFromOperand;
}

std::unordered_set<const ir::Value*> size_deciders(const Fragment& fragment) {
  std::unordered_set<const ir::Value*> found;
  std::vector<const ir::Value*> pending;
  const ir::EdgeVisitor note = [&](const ir::Value* value, ir::Edge edge, const ir::Op& /*op*/) {
    const bool small = value->type.rank() <= 1 && value->type.is_static() &&
                       element_count(value->type.shape) <= static_cast<int64_t>(2 * kMaxRank);
    const bool is_read = edge == ir::Edge::kDiscrete || edge == ir::Edge::kSmooth || edge == ir::Edge::kStopped;
    if (is_read && small && !is_float(value->type.dtype) && found.insert(value).second) pending.push_back(value);
  };
  const auto note_sizes = [&](const ir::Op& op) {
    for (ir::Value* size : op.size_operands().subspan(starts_at_run_time(op) ? 1 : 0))
      note(size, ir::Edge::kDiscrete, op);
  };
  for (const ir::Op* op : fragment.ops) {
    note_sizes(*op);
    for (const ir::Block* block : op->blocks) ir::walk(*block, note_sizes);
  }

  const std::unordered_set<const ir::Value*> arguments(fragment.arguments.begin(), fragment.arguments.end());
  while (!pending.empty()) {
    const ir::Value* value = pending.back();
    pending.pop_back();
    // Folding constants cannot see through a loop or a random draw, so knowing what goes into one would not help.
    const ir::Op* maker = value->op != nullptr ? value->op : value->block->owner;
    const bool opaque = maker == nullptr || ir::is_loop(maker->kind) || maker->kind == ir::OpKind::kRandom;
    if (!opaque && !arguments.contains(value)) ir::for_each_source(value, note);
  }
  return found;
}

}  // namespace refluent::passes
