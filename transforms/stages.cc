#include "transforms/stages.h"

#include <algorithm>
#include <unordered_set>

#include "graph/edits.h"
#include "graph/op_table.h"
#include "program/builder.h"

namespace refluent::ir {
namespace {

/// Visits each value whose elements the targets need, but looks behind only those for which `visit` returns true.
void visit_needed(const Variables& targets, const std::function<bool(Value*)>& visit) {
  Values pending;
  for (const Variable& target : targets) pending.push_back(Access::value(target));
  std::unordered_set<const Value*> seen;
  while (!pending.empty()) {
    Value* value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second || !visit(value)) continue;
    const Op& op = *value->op;
    if (op.kind == OpKind::kGradient) {
      pending.push_back(op.inputs[0]);
    } else if (op.kind != OpKind::kShapeOf) {
      pending.insert(pending.end(), op.inputs.begin(), op.inputs.end());
      pending.insert(pending.end(), op.captures.begin(), op.captures.end());
    }
  }
}

/// A scatter fuses with nothing, so repeating it would also repeat a pass over whatever it adds up.
bool is_worth_keeping(OpKind kind) {
  return has(kind, Trait::kCostly | Trait::kControlFlow) || kind == OpKind::kScatterAdd || kind == OpKind::kAddAt;
}

}  // namespace

Variables worth_keeping(const Variables& earlier, const Variables& later) {
  std::unordered_set<const Op*> computed;
  visit_needed(earlier, [&](const Value* value) {
    computed.insert(value->op);
    return true;
  });
  Variables kept;
  visit_needed(later, [&](Value* value) {
    const bool keeps = computed.contains(value->op) && is_worth_keeping(value->op->kind);
    if (keeps) kept.push_back(Access::variable(later.front().program(), value));
    return !keeps;
  });
  return kept;
}

Program with_fed_values(const Program& program, const Variables& values, const std::vector<std::string>& names) {
  const Program copy = program.clone();
  Graph& graph = *Access::graph(copy);
  Replacements inputs;
  for (size_t i = 0; i < values.size(); ++i) {
    const Value& value = graph.values[Access::value(values[i])->id];
    inputs[&value] = Access::value(copy.data(names.at(i), value.type.shape, value.type.dtype));
  }
  std::ranges::stable_partition(graph.root()->ops, [](const Op* op) { return op->kind == OpKind::kData; });
  replace_uses(*graph.root(), inputs);
  return copy;
}

}  // namespace refluent::ir
