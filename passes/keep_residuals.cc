#include <ranges>
#include <utility>

#include "graph/op_table.h"
#include "passes/loop_edits.h"
#include "passes/loop_passes.h"

namespace refluent::passes {
namespace {

using ir::Loop;
using ir::Op;
using ir::Value;
using enum ir::OpKind;

// The bytes that may be stored at each step. If only a run tells how many steps there are, that is a small multiple of
// what the gradient stores anyway.
double budget_for_step(const Loop& gradient) {
  if (gradient.length != ir::kFromOperand)
    return kStackBudgetBytes / static_cast<double>(std::max<int64_t>(gradient.length, 1));
  constexpr double kTrifle = 32 * 1024;
  constexpr double kMultiple = 3;
  double stored = 0;
  for (size_t i = 0; i < gradient.sequences; ++i) {
    if (gradient.slice(i)->type.is_static()) stored += stack_bytes(gradient.slice(i), 1);
  }
  return kTrifle + (kMultiple * stored);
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
  std::unordered_map<const Value*, int> other_uses = count_uses(later.body);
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
  double budget = budget_for_step(later);
  Replacements stored;
  for (const auto& [value, original] : std::views::reverse(repeated)) {
    if (other_uses[value] > 0) {
      if (!original->type.is_static() || original->type.shape.size() == kMaxRank) continue;
      const double bytes = is_stacked(earlier, original) ? 0 : stack_bytes(original, 1);
      if (bytes > (has(value->op->kind, ir::Trait::kCostly) ? budget : 0)) continue;
      budget -= bytes;
      stored[value] = ir::LoopEditor(graph, later_op).add_sequence(ir::LoopEditor(graph, earlier_op).stack(original));
    }
    other_uses[value] = 0;
    const auto is_used = [&](const Value* output) { return other_uses[output] > 0; };
    if (value->index > 0 || std::ranges::any_of(value->op->outputs, is_used)) continue;
    for (const Value* input : value->op->inputs) --other_uses[input];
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
