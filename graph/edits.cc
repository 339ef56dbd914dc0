#include "graph/edits.h"

#include "graph/messages.h"

namespace refluent::ir {

void replace(Values& values, const Replacements& replacements) {
  for (Value*& value : values) {
    if (const auto found = replacements.find(value); found != replacements.end()) value = found->second;
  }
}

void replace_uses(Op& op, const Replacements& replacements) {
  replace(op.inputs, replacements);
  for (Block* block : op.blocks) replace_uses(*block, replacements);
  op.captures = free_values(op.blocks);
}

void replace_uses(Block& block, const Replacements& replacements) {
  for (Op* op : block.ops) replace_uses(*op, replacements);
  replace(block.results, replacements);
}

Value* stack_of(Graph& graph, Op& loop, Value* value) {
  const Loop parts(loop);
  for (size_t i = 0; i < parts.outputs; ++i) {
    if (parts.output(i) == value) return parts.stacked(i);
  }
  int64_t length = loop.kind == OpKind::kScan && parts.length != kFromOperand ? parts.length : kUnknown;
  for (size_t i = 0; i < parts.sequences; ++i) length = std::max(length, parts.sequence(i)->type.shape[0]);
  Type type = value->type;
  type.shape.insert(type.shape.begin(), length);
  if (type.shape.size() > kMaxRank)
    fail("{}: {} has too many axes to be stacked", describe(*loop.source), to_string(value->type));
  parts.body.results.push_back(value);
  return graph.add_output(&loop, std::move(type));
}

}  // namespace refluent::ir
