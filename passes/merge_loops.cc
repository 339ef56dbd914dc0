// A function that is called for its value and again for its gradient runs its loops twice.
#include <map>

#include "graph/copier.h"
#include "graph/op_table.h"
#include "passes/loop_edits.h"
#include "passes/loop_passes.h"

namespace refluent::passes {
namespace {

using ir::Loop;
using ir::Op;
using ir::Value;

/// The arguments of `later`'s body that equal, at every step, one of `earlier`'s. Carries that start alike are taken to
/// stay so, and each that then would not is dropped, until none is.
Replacements equal_arguments(const Loop& earlier, const Loop& later) {
  OpSet earlier_ops;
  for (Op* op : earlier.body.ops) {
    if (op->blocks.empty()) earlier_ops.insert(op);
  }
  Replacements arguments = {{later.index(), earlier.index()}};
  for (size_t i = 0; i < later.sequences; ++i) {
    for (size_t j = 0; j < earlier.sequences; ++j) {
      if (earlier.sequence(j) == later.sequence(i)) arguments[later.slice(i)] = earlier.slice(j);
    }
  }
  // Of those that start alike, as zeros do, the first is matched with the first.
  std::map<size_t, size_t> twins;
  std::vector<bool> is_taken(earlier.carries);
  for (size_t i = 0; i < later.carries; ++i) {
    for (size_t j = 0; j < earlier.carries && !twins.contains(i); ++j) {
      if (!is_taken[j] && earlier.initial(j) == later.initial(i)) is_taken[twins[i] = j] = true;
    }
  }
  while (!twins.empty()) {
    Replacements assumed = arguments;
    for (const auto& [i, j] : twins) assumed[later.carry(i)] = earlier.carry(j);
    Replacements equal = assumed;
    for (const Op* op : later.body.ops) {
      ir::Values inputs = op->inputs;
      ir::replace(inputs, equal);
      const Op* twin = op->blocks.empty() ? earlier_ops.find(op->kind, inputs, op->attributes) : nullptr;
      for (size_t i = 0; twin != nullptr && i < op->outputs.size(); ++i) equal[op->outputs[i]] = twin->outputs[i];
    }
    ir::Values next = later.body.results;
    ir::replace(next, equal);
    if (std::erase_if(twins, [&](const auto& pair) { return next[pair.first] != earlier.next(pair.second); }) == 0)
      return assumed;
  }
  return {};
}

/// Makes `earlier` compute all that `later` does, if they take the same steps and share a carry.
bool merge(ir::Graph& graph, Op& earlier, const Op& later_op, Replacements& outputs) {
  const Loop later(later_op);
  const Replacements equal = equal_arguments(Loop(earlier), later);
  const auto twin_of = [&](const Value* argument) { return equal.contains(argument) ? equal.at(argument) : nullptr; };
  if (equal.empty() || (later_op.kind == ir::OpKind::kWhile && twin_of(later.carry(0)) != Loop(earlier).carry(0)))
    return false;

  ir::LoopEditor editor(graph, earlier);
  ir::Copier copier(graph, ir::Copier::Copies::kIndependent);
  for (const auto& [argument, twin] : equal) copier.map(argument, twin);
  for (size_t i = 0; i < later.sequences; ++i) {
    if (twin_of(later.slice(i)) == nullptr) copier.map(later.slice(i), editor.add_sequence(later.sequence(i)));
  }
  for (size_t i = 0; i < later.carries; ++i) {
    if (twin_of(later.carry(i)) != nullptr) continue;
    editor.add_carry(later.initial(i), [&](Value* carry) {
      copier.map(later.carry(i), carry);
      return carry;
    });
  }
  ir::Block& body = *earlier.blocks[0];
  for (const Op* op : later.body.ops) copier.copy(*op, &body);
  for (size_t i = 0; i < later.carries; ++i) {
    const int place = copier(later.carry(i))->index - 1;
    if (twin_of(later.carry(i)) == nullptr) body.results[place] = copier(later.next(i));
    outputs[later.last(i)] = earlier.outputs[place];
  }
  for (size_t i = 0; i < later.outputs; ++i) outputs[later.stacked(i)] = editor.stack(copier(later.output(i)));
  ir::update_captures(&earlier);
  return true;
}

bool take_same_steps(const Op& a, const Op& b) {
  return a.kind == b.kind && Loop(a).length == Loop(b).length && Loop(a).reverse == Loop(b).reverse &&
         std::ranges::equal(a.size_operands(), b.size_operands());
}

bool merge_loops(ir::Graph& graph, ir::Block& block) {
  // Comparing each loop with all before it would take quadratic time.
  constexpr ptrdiff_t kMostCandidates = 8;
  bool changed = false;
  std::vector<Op*> loops;
  std::unordered_map<const Op*, size_t> places;
  ir::rewrite(block, [&](ir::Rewrite& step) {
    Op& op = step.op;
    for (ir::Block* inner : op.blocks) changed |= merge_loops(graph, *inner);
    places.emplace(&op, places.size());
    if (!ir::is_loop(op.kind) || !may_store(Loop(op))) return;
    ir::Values read = ir::free_values(op.blocks);
    read.insert(read.end(), op.inputs.begin(), op.inputs.end());
    for (Op* earlier : std::span(loops).last(std::min(std::ssize(loops), kMostCandidates))) {
      const auto is_ready = [&](const Value* value) {
        return !places.contains(value->op) || places.at(value->op) < places.at(earlier);
      };
      if (take_same_steps(*earlier, op) && std::ranges::all_of(read, is_ready) &&
          merge(graph, *earlier, op, step.later)) {
        changed = true;
        return;
      }
    }
    loops.push_back(&op);
  });
  return changed;
}

}  // namespace

bool merge_loops(ir::Graph& function) { return merge_loops(function, *function.root()); }

}  // namespace refluent::passes
