#include "passes/loop_edits.h"

#include <utility>

namespace refluent::passes {
namespace {

using ir::Block;
using ir::Op;
using ir::Value;

bool edit_scans(ir::Graph& graph, Block& block, Side side, const std::function<bool(const ScanEdit&)>& edit) {
  bool changed = false;
  Replacements replacements;
  Emitter outside(graph, &block);
  for (Op* op : std::exchange(block.ops, {})) {
    if (!replacements.empty()) replace_uses(*op, replacements);
    for (Block* inner : op->blocks) changed |= edit_scans(graph, *inner, side, edit);
    if (side == Side::kAfter) block.ops.push_back(op);
    if (op->kind == ir::OpKind::kScan && ir::Loop(*op).length >= 2 && may_store(ir::Loop(*op))) {
      outside.source = op->source;
      changed |= edit({graph, *op, outside, replacements});
    }
    if (side == Side::kBefore) block.ops.push_back(op);
  }
  replace(block.results, replacements);
  return changed;
}

}  // namespace

double stack_bytes(const Value* value, int64_t steps) {
  return static_cast<double>(element_count(value->type.shape) * size_of(value->type.dtype)) *
         static_cast<double>(steps);
}

bool is_stacked(const ir::Loop& loop, const Value* value) {
  const ir::Values& results = loop.body.results;
  return std::find(results.begin() + static_cast<ptrdiff_t>(loop.carries), results.end(), value) != results.end();
}

std::unordered_map<const Value*, int> count_uses(const Block& block) {
  std::unordered_map<const Value*, int> uses;
  for (const Value* result : block.results) ++uses[result];
  ir::walk(block, [&](const Op& op) {
    for (const Value* input : op.inputs) ++uses[input];
    for (const Block* inner : op.blocks) {
      for (const Value* result : inner->results) ++uses[result];
    }
  });
  return uses;
}

bool edit_scans(ir::Graph& graph, Side side, const std::function<bool(const ScanEdit&)>& edit) {
  return edit_scans(graph, *graph.root(), side, edit);
}

}  // namespace refluent::passes
