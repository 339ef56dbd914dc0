// Runs a block for the batch, and the ops that have no batched form for one member after another.
#include "transforms/batcher.h"

#include <algorithm>
#include <utility>

#include "control_flow/block_builder.h"
#include "graph/op_table.h"
#include "ops/ops.h"
#include "ops/support.h"

namespace refluent::ir {

using enum OpKind;

Variable choose_by_member(const Variable& flags, const Variable& if_true, const Variable& if_false) {
  return emit(kWhere, {along(flags, 0, if_true.rank()), if_true, if_false});
}

Batcher::Batcher(const Program& program, const Loop& members, Size count)
    : program_(program),
      count_(std::move(count)),
      variation_(members, count_.known() > 0),
      copier_(*Access::graph(program), Copier::Copies::kIndependent) {
  map(members.index(), iota(program_, count_));
  for (size_t i = 0; i < members.sequences; ++i) copier_.map(members.slice(i), members.sequence(i));
  run(members.body);
}

Variable Batcher::stacked(Value* value) const {
  const Variable x = (*this)[value];
  return is_batched(value) ? x : emit(program_, kBroadcastTo, {x}, {}, joined({count_}, x.sizes()));
}

Variable Batcher::evenly_stacked(Value* value) const {
  Variable x = stacked(value);
  if (variation_.of(value) != Varies::kInLength) return x;
  return check(x, (*this)[variation_.length_of(value)] == to_operand(x.size(1 + variation_.padded_axis(value))),
               "the members' results differ in length, so they cannot be stacked. Give each a fixed length");
}

Size Batcher::longest(Value* length) {
  length = variation_.length_of(length);
  if (const auto found = longest_.find(length); found != longest_.end()) return found->second;
  const Variable lengths = (*this)[length];
  const Variable checked = check(lengths, lengths >= 0, "a size cannot be negative");
  return longest_.emplace(length, max(pad(checked, {{.after = 1}}))).first->second;
}

Sizes Batcher::sizes_of(const Op& op) {
  Sizes sizes;
  auto operand = op.size_operands().begin();
  for (const int64_t number : op.attributes.integers("sizes")) {
    Value* size = number == kFromOperand ? *operand++ : nullptr;
    sizes.push_back(size == nullptr ? Size(number) : is_batched(size) ? longest(size) : Size((*this)[size]));
  }
  return sizes;
}

Batcher::Understudies::Understudies(Batcher& batcher, const Variable& is_active, const Values& captures)
    : batcher_(batcher) {
  const Variable first = sum(cumulative_sum(is_active) == 0);
  const Variable members = iota(batcher.program_, batcher.count_);
  sources_ = where(is_active | (first == to_operand(batcher.count_)), members, first);
  for (Value* capture : captures) {
    if (batcher.is_batched(capture)) own_.emplace_back(capture, batcher[capture]);
  }
  for (const auto& [capture, own] : own_) batcher.map(capture, gathered(own, sources_, 0));
}

Batcher::Understudies::~Understudies() {
  for (const auto& [capture, own] : own_) batcher_.map(capture, own);
}

Variable Batcher::Understudies::of(Value* value) const {
  const Variable all = batcher_.stacked(value);
  const bool is_replaced = std::ranges::count(own_, value, &std::pair<Value*, Variable>::first) > 0;
  return is_replaced || !batcher_.is_batched(value) ? all : gathered(all, sources_, 0);
}

void Batcher::run(const Block& block) {
  auto outer = std::exchange(longest_, {});
  std::vector<const Op*> waiting;
  std::unordered_set<const Value*> awaited;
  for (const Op* op : block.ops) {
    if (variation_.runs_by_member(*op)) {
      waiting.push_back(op);
      awaited.insert(op->outputs.begin(), op->outputs.end());
      continue;
    }
    if (std::ranges::any_of(sources_of(*op), [&](const Value* source) { return awaited.contains(source); })) {
      run_by_member(std::exchange(waiting, {}), block.results);
      awaited.clear();
    }
    run_op(*op);
  }
  if (!waiting.empty()) run_by_member(waiting, block.results);
  longest_ = std::move(outer);
}

void Batcher::run_op(const Op& op) {
  if (variation_.is_shared(op)) {
    copier_.copy(op, Access::graph(program_)->open.back().block);
    return;
  }
  const Site site(op.source);
  if (op.kind == kCall) return run_call(op);
  if (op.kind == kCond) return run_cond(op);
  if (is_loop(op.kind)) {
    if (!variation_.diverges(op)) return run_in_step(Loop(op));
    return op.kind == kWhile ? run_diverging_while(Loop(op)) : run_diverging_scan(Loop(op));
  }
  if (op.kind == kShapeOf && is_batched(op.output()))
    return map(op.output(), (*this)[variation_.length_of(op.inputs[0])]);
  const Variables results = apply_batch_rule(*this, op);
  for (const Value* output : op.outputs) map(output, results[output->index]);
}

void Batcher::run_by_member(const std::vector<const Op*>& ops, const Values& results) {
  std::unordered_set<const Value*> seen;
  std::vector<std::pair<Value*, Variable>> given;
  for (const Op* op : ops) {
    for (Value* source : sources_of(*op)) {
      if (is_batched(source) && seen.insert(source).second) given.emplace_back(source, (*this)[source]);
    }
    seen.insert(op->outputs.begin(), op->outputs.end());
  }

  const Site site(ops[0]->source);
  LoopBuilder loop(program_);
  Variables members;
  for (const auto& [value, batch] : given) {
    Variable& member = members.emplace_back(loop.slice(batch));
    if (variation_.of(value) == Varies::kInLength) {
      member = sliced(member, variation_.padded_axis(value), 0, loop.slice((*this)[variation_.length_of(value)]));
    }
  }
  for (size_t i = 0; i < given.size(); ++i) map(given[i].first, members[i]);
  Values leaving;
  for (const Op* op : ops) {
    copier_.copy(*op, Access::graph(program_)->open.back().block);
    for (Value* output : op->outputs) {
      if (variation_.of(output) == Varies::kInShape && std::ranges::count(results, output) == 0) continue;
      leaving.push_back(output);
      loop.output((*this)[output]);
    }
  }
  loop.output(loop.index());  // An op needs a result.
  const Variables stacks = loop.finish(kScan, count_, {}).outputs;
  for (const auto& [value, batch] : given) map(value, batch);
  for (size_t i = 0; i < leaving.size(); ++i) map(leaving[i], stacks[i]);
}

}  // namespace refluent::ir
