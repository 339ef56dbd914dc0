#include "passes/loop_edits.h"

#include <utility>

namespace refluent::passes {
namespace {

using ir::Block;
using ir::Op;
using ir::Value;

bool edit_scans(ir::Graph& graph, Block& block, Side side, bool compiles_loops,
                const std::function<bool(const ScanEdit&)>& edit) {
  bool changed = false;
  Emitter outside(graph, &block);
  ir::rewrite(block, [&](ir::Rewrite& step) {
    Op& op = step.op;
    for (Block* inner : op.blocks) changed |= edit_scans(graph, *inner, side, compiles_loops, edit);
    if (op.kind != ir::OpKind::kScan) return;
    if (const ir::Loop loop(op); !may_store(loop) || symbols_of(graph).example(loop.length) < 2) return;
    if (side == Side::kAfter) step.place();
    outside.source = op.source;
    changed |= edit({graph, op, outside, step.later, compiles_loops && is_small_loop(op, symbols_of(graph))});
  });
  return changed;
}

}  // namespace

int64_t stack_bytes(ir::Symbols& symbols, const Value* value, int64_t steps) {
  const auto bytes = static_cast<int64_t>(size_of(value->type.dtype));
  return symbols.product(symbols.product(symbols.count(value->type.shape), bytes), steps);
}

bool edit_scans(ir::Graph& graph, Side side, bool compiles_loops, const std::function<bool(const ScanEdit&)>& edit) {
  return edit_scans(graph, *graph.root(), side, compiles_loops, edit);
}

}  // namespace refluent::passes
