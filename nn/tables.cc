#include "nn/tables.h"

#include <numeric>

#include "ops/elementwise.h"
#include "program/builder.h"

namespace refluent::nn::internal {
namespace {

using ir::Value;
using enum ir::OpKind;

// What the value is a later version or a copy of, if anything.
const Value* predecessor(const Value* value) {
  const auto place = static_cast<size_t>(value->index);
  if (value->op == nullptr) {
    const ir::Op* owner = value->block->owner;
    if (owner == nullptr || (place == 0 && owner->kind != kCall)) return nullptr;
    if (owner->kind == kCall) return place < owner->inputs.size() ? owner->inputs[place] : nullptr;
    return place <= ir::Loop(*owner).carries ? owner->inputs[place - 1] : nullptr;
  }
  const ir::Op& op = *value->op;
  if (op.kind == kIdentity || op.kind == kAsType) return op.inputs[0];
  if (op.kind == kAssign) return op.inputs[1];
  if (op.kind == kCond) return op.blocks[0]->results[place];
  return (op.kind == kScan || op.kind == kWhile) && place < ir::Loop(op).carries ? op.inputs[place] : nullptr;
}

}  // namespace

std::unordered_set<const Value*> tables_of(const ir::Graph& graph) {
  std::unordered_set<const Value*> tables;
  for (const ir::Op& op : graph.ops) {
    if (op.kind != kGather || op.attributes.integer("axis") != 0) continue;
    const Value* value = op.inputs[0];
    while (const Value* earlier = predecessor(value)) value = earlier;
    if (graph.parameter_places.contains(value)) tables.insert(value);
  }
  return tables;
}

Variable used_rows(const Variable& gradient) {
  const Variable used = gradient != 0;
  ir::Integers axes(gradient.rank() - 1);
  std::iota(axes.begin(), axes.end(), 1);
  return axes.empty() ? used : ir::emit(gradient.program(), kMax, {used}, {{"axes", axes}});
}

}  // namespace refluent::nn::internal
