#include <ranges>
#include <unordered_set>
#include <utility>

#include "graph/op_table.h"
#include "passes/loop_edits.h"
#include "passes/loop_passes.h"

namespace refluent::passes {
namespace {

using ir::kFromOperand;
using ir::Loop;
using ir::Op;
using ir::Value;
using enum ir::OpKind;

// What a gradient loop may store, in bytes for `steps` steps.
struct Budget {
  int64_t bytes;
  int64_t steps;
};

// If only a run tells how many steps there are, it is a small multiple of what the gradient stores anyway.
Budget budget_of(const Loop& gradient, ir::Symbols& sizes) {
  if (gradient.length != kFromOperand) return {kStackBudgetBytes, gradient.length};
  constexpr int64_t kTrifle = int64_t{32} << 10U;
  constexpr int64_t kMultiple = 3;
  int64_t bytes = kTrifle;
  for (size_t i = 0; i < gradient.sequences; ++i) {
    if (gradient.slice(i)->type.is_static()) bytes = sizes.sum(bytes, stack_bytes(sizes, gradient.slice(i), kMultiple));
  }
  return {bytes, 1};
}

// To repeat a gather from a carry, the loop would have to store all of the carry.
bool is_worth_storing(const Op& op, ir::Symbols& sizes) {
  if (op.kind != kGather) return has(op.kind, ir::Trait::kCostly);
  const Value* whole = op.inputs[0];
  return whole->block == op.parent && whole->type.is_static() &&
         sizes.less(sizes.count(op.output()->type.shape), sizes.count(whole->type.shape));
}

// The values of `later`'s body that equal, at each index, some argument or output of `earlier`'s.
Replacements match_arguments(const Loop& earlier, const Loop& later) {
  Replacements equal = {{later.index(), earlier.index()}};
  for (size_t i = 0; i < later.sequences; ++i) {
    const Value* sequence = later.sequence(i);
    for (size_t j = 0; j < earlier.sequences; ++j) {
      if (earlier.sequence(j) == sequence) equal[later.slice(i)] = earlier.slice(j);
    }
    if (sequence->op == &earlier.op) {
      if (std::cmp_greater_equal(sequence->index, earlier.carries))
        equal[later.slice(i)] = earlier.body.results[sequence->index];
    }
  }
  return equal;
}

bool reuse(ir::Graph& graph, Op& earlier_op, Op& later_op) {
  const Loop earlier(earlier_op);
  const Loop later(later_op);
  OpSet earlier_ops;
  for (Op* op : earlier.body.ops) {
    if (op->blocks.empty()) earlier_ops.insert(op);
  }
  Replacements equal = match_arguments(earlier, later);
  std::vector<std::pair<Value*, Value*>> repeated;
  for (const Op* op : later.body.ops) {
    ir::Values inputs = op->inputs;
    for (Value*& input : inputs) {
      if (const auto found = equal.find(input); found != equal.end()) input = found->second;
    }
    const Op* twin = op->blocks.empty() ? earlier_ops.find(op->kind, inputs, op->attributes) : nullptr;
    if (twin == nullptr) continue;
    for (Value* output : op->outputs) repeated.emplace_back(output, equal[output] = twin->outputs[output->index]);
  }

  // From last to first, so that what only fed a stored value is seen to be unused, and spends no budget.
  ir::Symbols& sizes = symbols_of(graph);
  ir::LoopEditor forward(graph, earlier_op);
  Budget budget = budget_of(later, sizes);
  Replacements stored;
  const ir::Uses uses(later.body);
  std::unordered_set<const Op*> unused;
  const auto is_computed = [&](const Value* value) {
    return !stored.contains(value) &&
           !std::ranges::all_of(uses.of(value), [&](const Op* reader) { return unused.contains(reader); });
  };
  for (const auto& [value, original] : std::views::reverse(repeated)) {
    // A gradient finds an extreme by equality, so that must come from the very operand that it is compared with.
    const bool is_extreme = value->op->kind == kMax || value->op->kind == kMin;
    if (!is_extreme && is_computed(value) && original->type.is_static() && original->type.shape.size() < kMaxRank) {
      const int64_t bytes = forward.is_stacked(original) ? 0 : stack_bytes(sizes, original, budget.steps);
      if (bytes == 0 || (is_worth_storing(*value->op, sizes) && !sizes.less(budget.bytes, bytes))) {
        budget.bytes = sizes.difference(budget.bytes, bytes);
        stored[value] = ir::LoopEditor(graph, later_op).add_sequence(forward.stack(original));
      }
    }
    if (std::ranges::none_of(value->op->outputs, is_computed)) unused.insert(value->op);
  }
  replace_uses(later.body, stored);
  return !stored.empty();
}

}  // namespace

bool keep_residuals(ir::Graph& function) {
  std::vector<Op*> scans;
  ir::walk(*function.root(), [&](Op& op) {
    if (op.kind == kScan && may_store(Loop(op))) scans.push_back(&op);
  });
  // A second gradient repeats the first, so it is matched against the first before that is changed.
  bool changed = false;
  for (Op* scan : std::views::reverse(scans)) {
    const Loop loop(*scan);
    std::map<int, Op*, std::greater<>> sources;
    for (size_t i = 0; i < loop.sequences; ++i) {
      Op* source = loop.sequence(i)->op;
      if (source != nullptr && ir::is_loop(source->kind) && may_store(Loop(*source)) &&
          std::cmp_greater_equal(loop.sequence(i)->index, Loop(*source).carries)) {
        sources[source->output()->id] = source;
      }
    }
    for (const auto& entry : sources) changed |= reuse(function, *entry.second, *scan);
  }
  return changed;
}

}  // namespace refluent::passes
