#include "passes/emitter.h"

#include <numeric>
#include <ranges>

#include "base/error.h"
#include "graph/op_table.h"
#include "kernels/reference/reference.h"
#include "passes/fragment.h"
#include "passes/simplify.h"
#include "passes/size_folding.h"
#include "passes/updates.h"

namespace refluent::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

constexpr int64_t kMaxFoldedElements = 4096;

void absorb_known_sizes(Op& op, ir::Symbols& symbols) {
  if (op.size_operands().empty()) return;
  ir::Integers sizes = op.attributes.integers("sizes");
  auto operand = op.inputs.begin() + static_cast<ptrdiff_t>(op.operands().size());
  for (int64_t& size : sizes) {
    if (size != ir::kFromOperand) continue;
    if (const std::optional<int64_t> known = known_size(*operand, symbols)) {
      size = *known;
      operand = op.inputs.erase(operand);
    } else {
      ++operand;
    }
  }
  op.attributes.set("sizes", std::move(sizes));
}

std::optional<Array> fold(const Op& op, const ir::Type& type, const ir::Symbols& symbols) {
  if (has(op.kind, ir::Trait::kEffectful) || op.kind == OpKind::kFused) return std::nullopt;
  if (op.kind == OpKind::kConstant || !type.is_static() || !op.size_operands().empty()) return std::nullopt;
  if (op.attributes.has("sizes") && symbols.has_symbol(op.attributes.integers("sizes"))) return std::nullopt;
  if (!std::ranges::all_of(op.inputs, [](const Value* input) { return ir::constant_of(input) != nullptr; }))
    return std::nullopt;
  // A broadcast costs nothing to run, and shows other rules that all of its elements are equal.
  if (element_count(type.shape) > (op.kind == OpKind::kBroadcastTo ? 1 : kMaxFoldedElements)) return std::nullopt;
  std::vector<Array> operands;
  for (const Value* input : op.inputs) operands.push_back(*ir::constant_of(input));
  try {
    return kernels::reference::evaluate(op.kind, operands, op.attributes);
  } catch (const Error&) {
    return std::nullopt;  // It may lie in a branch that never runs. If it does run, it fails then.
  }
}

}  // namespace

Emitter::Emitter(ir::Graph& graph, ir::Block* block, bool simplifies)
    : graph_(graph), simplifies_(simplifies), ranges_(symbols()) {
  scopes_.push_back({block, Runs::kPerhapsOnce});
}

ir::Values Emitter::emit_all(OpKind kind, ir::Values inputs, ir::Attributes attributes) {
  Op draft{.kind = kind, .inputs = std::move(inputs), .attributes = std::move(attributes), .source = source};
  absorb_known_sizes(draft, symbols());
  const ir::Types types = infer_types(draft, graph_.symbols.get());
  const ir::Type& type = types.front();
  if (const std::optional<Array> value = types.size() == 1 ? fold(draft, type, symbols()) : std::nullopt)
    return {constant(*value)};
  if (Value* size = fold_sizes(*this, draft, type)) return {size};
  if (Value* picked = starts_at_run_time(draft) ? at_run_time_offset(*this, draft, type) : nullptr) return {picked};
  const bool is_static = type.is_static() && draft.size_operands().empty() &&
                         std::ranges::all_of(draft.inputs, [](const Value* input) { return input->type.is_static(); });
  if (is_static && simplifies_ && types.size() == 1) {
    if (Value* simpler = simplify(*this, draft, type)) return {simpler};
  }
  for (const Scope& scope : std::views::reverse(scopes_)) {
    if (const Op* equal = scope.ops.find(kind, draft.inputs, draft.attributes)) return equal->outputs;
  }
  Scope& scope = is_static ? home(draft) : scopes_.back();
  Op* op = graph_.append(scope.block, kind, std::move(draft.inputs), std::move(draft.attributes), source);
  scope.ops.insert(op);
  return op->outputs;
}

Emitter::Scope& Emitter::home(const Op& op) {
  if (op.kind == OpKind::kConstant || op.kind == OpKind::kSize) return scopes_.front();
  size_t level = scopes_.size() - 1;
  for (; level > 0; --level) {
    const Scope& scope = scopes_[level];
    const bool may_leave =
        scope.runs == Runs::kSurelyOften || (scope.runs == Runs::kPerhapsOften && !has(op.kind, ir::Trait::kCanFail));
    if (!may_leave || std::ranges::find(op.inputs, scope.block, &Value::block) != op.inputs.end()) break;
  }
  return scopes_[level];
}

Value* Emitter::size(int64_t size) {
  return symbols().is_symbol(size) ? emit(OpKind::kSize, {}, {{"sizes", ir::Integers{size}}})
                                   : constant(Array::scalar(size));
}

Value* Emitter::transpose(Value* x) {
  ir::Integers axes(x->type.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[axes.size() - 2], axes.back());
  return permute(x, axes);
}

ir::Block* Emitter::enter(Runs runs) {
  scopes_.push_back({graph_.new_block(block()), runs});
  return block();
}

}  // namespace refluent::passes
