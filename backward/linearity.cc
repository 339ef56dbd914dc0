#include "backward/linearity.h"

#include <algorithm>
#include <array>

#include "graph/dependencies.h"
#include "graph/op_table.h"

namespace refluent::ir {
namespace {

using enum OpKind;
using ValueSet = std::unordered_set<const Value*>;

// Adds every value of the block that depends on the elements of one in the set. A loop's carries take a second round.
void add_dependents(const Block& block, ValueSet& set) {
  const auto consider = [&](const Value* value) {
    for_each_source(value, [&](const Value* source, Edge edge, const Op& /*op*/) {
      if (edge != Edge::kShape && edge != Edge::kTarget && set.contains(source)) set.insert(value);
    });
  };
  for (size_t before = 0; before != set.size();) {
    before = set.size();
    walk(block, [&](const Op& op) {
      for (const Block* inner : op.blocks) std::ranges::for_each(inner->arguments, consider);
      std::ranges::for_each(op.outputs, consider);
    });
  }
}

// An index or a flag that varies is the work of some other op, which is not linear.
bool is_linear(const Op& op, const ValueSet& varying) {
  if (!op.blocks.empty() || !varying.contains(op.output())) return true;
  if (op.kind == kDivide) return !varying.contains(op.inputs[1]);
  if (has(op.kind, Trait::kBilinear)) return !varying.contains(op.inputs[0]) || !varying.contains(op.inputs[1]);
  return has(op.kind, Trait::kLinear) && (op.kind != kAsType || is_float(op.output()->type.dtype));
}

const Op* find_nonlinear_op(const Op& call) {
  const Block& gradient = *call.blocks[1];
  ValueSet varying(gradient.arguments.end() - std::ssize(call.outputs), gradient.arguments.end());
  add_dependents(gradient, varying);
  const Op* found = nullptr;
  walk(gradient, [&](const Op& op) {
    if (found == nullptr && !is_linear(op, varying)) found = &op;
  });
  return found;
}

}  // namespace

const Op* find_nonlinear_gradient(const Graph& graph, const Paths& paths, const Values& inputs) {
  ValueSet moved(inputs.begin(), inputs.end());
  const auto is_between = [&](const Value* value) { return moved.contains(value) && paths.has(value, Path::kSmooth); };
  const Op* found = nullptr;
  for (const OpenBlock& open : graph.open) {
    add_dependents(*open.block, moved);
    walk(*open.block, [&](const Op& op) {
      if (found != nullptr || op.kind != kCall || op.attributes.text("name") != "custom_gradient") return;
      if (op.blocks.size() > 1 && std::ranges::any_of(op.inputs, is_between)) found = find_nonlinear_op(op);
    });
  }
  return found;
}

}  // namespace refluent::ir
