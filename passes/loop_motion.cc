// Moves the work that lies on no carry's cycle to before or after the loop, where it runs once over all the steps.
#include <ranges>
#include <unordered_set>
#include <utility>

#include "graph/op_table.h"
#include "passes/all_steps.h"
#include "passes/loop_passes.h"
#include "passes/simplify.h"

namespace refluent::passes {
namespace {

using ir::Loop;
using ir::Op;
using ir::Value;
using enum ir::OpKind;
using ValueSet = std::unordered_set<const Value*>;

// For an op this small, the call costs more than the arithmetic.
constexpr int64_t kTinyElements = 16;

// The values of the body that can be computed before the loop.
ValueSet free_of_carries(const Loop& loop, const AllSteps& steps) {
  ValueSet values = {loop.index()};
  for (size_t i = 0; i < loop.sequences; ++i) values.insert(loop.slice(i));
  for (const Op* op : loop.body.ops) {
    const auto is_free = [&](const Value* input) { return !steps.varies(input) || values.contains(input); };
    if (steps.supports(*op) && std::ranges::all_of(op->inputs, is_free)) values.insert(op->output());
  }
  return values;
}

bool is_view(ir::OpKind kind) { return has(kind, ir::Trait::kView); }

bool hoist(const ScanEdit& edit) {
  const Loop loop(edit.op);
  AllSteps steps(edit);
  const ValueSet early = free_of_carries(loop, steps);

  ValueSet chosen;
  ValueSet needed;
  ir::Symbols& sizes = edit.symbols();
  int64_t bytes = 0;
  for (const Op* op : std::views::reverse(loop.body.ops)) {
    if (!op->blocks.empty() || !early.contains(op->output())) continue;
    // In machine code only a function gains, from the whole vectors that all the steps fill.
    const bool is_function = ir::is_elementwise(op->kind) && has(op->kind, ir::Trait::kCostly);
    const bool tiny = (edit.is_compiled ? is_function : !is_view(op->kind)) &&
                      !sizes.less(kTinyElements, sizes.count(op->output()->type.shape));
    if (tiny || steps.gains(*op)) chosen.insert(op->output());
    if (!chosen.contains(op->output()) && !needed.contains(op->output())) continue;
    needed.insert(op->output());
    needed.insert(op->inputs.begin(), op->inputs.end());
    if (!is_view(op->kind)) bytes = sizes.sum(bytes, stack_bytes(sizes, op->output(), loop.length));
  }
  if (chosen.empty() || sizes.less(kStackBudgetBytes, bytes)) return false;

  Replacements slices;
  for (const Op* op : loop.body.ops) {
    if (!op->blocks.empty() || !needed.contains(op->output())) continue;
    Value* all = steps.repeat(*op);
    if (!is_view(op->kind)) slices[op->output()] = edit.editor().add_sequence(all);
  }
  replace_uses(loop.body, slices);
  return true;
}

bool sink(const ScanEdit& edit) {
  const Loop loop(edit.op);
  AllSteps steps(edit);
  ValueSet staying(loop.body.results.begin(), loop.body.results.begin() + static_cast<ptrdiff_t>(loop.carries));
  for (Op* op : std::views::reverse(loop.body.ops)) {
    if (steps.supports(*op) && !staying.contains(op->output())) continue;
    staying.insert(op->outputs.begin(), op->outputs.end());
    staying.insert(op->inputs.begin(), op->inputs.end());
    op->captures = ir::free_values(op->blocks);
    staying.insert(op->captures.begin(), op->captures.end());
  }

  ValueSet sunk;
  std::vector<const Op*> ops;
  ir::Symbols& sizes = edit.symbols();
  int64_t bytes = 0;
  for (const Op* op : loop.body.ops) {
    const bool follows = std::ranges::any_of(op->inputs, [&](const Value* input) { return sunk.contains(input); });
    if (staying.contains(op->output()) || (!follows && !steps.gains(*op))) continue;
    sunk.insert(op->output());
    ops.push_back(op);
    for (const Value* input : op->inputs) {
      if (steps.varies(input) && !edit.editor().is_stacked(input))
        bytes = sizes.sum(bytes, stack_bytes(sizes, input, loop.length));
    }
  }
  if (ops.empty() || sizes.less(kStackBudgetBytes, bytes)) return false;

  for (const Op* op : ops) steps.repeat(*op);
  for (size_t i = 0; i < loop.outputs; ++i) {
    if (sunk.contains(loop.output(i))) edit.after_scan[loop.stacked(i)] = steps.of(loop.output(i));
  }
  return true;
}

// The product as a sum over the pieces of its left factor, if that frees some of them from the carries; or null.
Value* split(Emitter& emitter, const Op& product, const ValueSet& early) {
  const Op* concat = made_by(product.inputs[0], kConcat);
  const int rank = product.output()->type.rank();
  if (concat == nullptr || concat->attributes.integer("axis") != rank - 1 || early.contains(concat->output()) ||
      std::ranges::none_of(concat->inputs, [&](const Value* piece) { return early.contains(piece); })) {
    return nullptr;
  }
  Value* sum = nullptr;
  int64_t start = 0;
  for (Value* piece : concat->inputs) {
    const ir::Integers range = {start, piece->type.shape.back()};
    Value* rows = emitter.emit(kSlice, {product.inputs[1]}, {{"axis", rank - 2}, {"step", 1}, {"sizes", range}});
    Value* term = emitter.emit(kMatmul, {piece, rows});
    sum = sum == nullptr ? term : emitter.emit(kAdd, {sum, term});
    start = emitter.symbols().sum(start, range[1]);
  }
  return sum;
}

bool split_all(const ScanEdit& edit) {
  const Loop loop(edit.op);
  const AllSteps steps(edit);
  const ValueSet early = free_of_carries(loop, steps);
  Emitter inside(edit.graph, &loop.body);
  bool changed = false;
  ir::rewrite(loop.body, [&](ir::Rewrite& step) {
    inside.source = step.op.source;
    if (!steps.gains(step.op) || !steps.varies(step.op.inputs[0])) return;
    if (Value* sum = split(inside, step.op, early)) {
      step.later[step.op.output()] = sum;
      changed = true;
    }
  });
  return changed;
}

}  // namespace

bool hoist_inputs(ir::Graph& function, bool compiles_loops) {
  return edit_scans(function, Side::kBefore, compiles_loops, hoist);
}

bool sink_outputs(ir::Graph& function, bool compiles_loops) {
  return edit_scans(function, Side::kAfter, compiles_loops, sink);
}

bool split_products(ir::Graph& function, bool compiles_loops) {
  return edit_scans(function, Side::kBefore, compiles_loops, split_all);
}

}  // namespace refluent::passes
