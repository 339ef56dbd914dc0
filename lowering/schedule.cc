#include "lowering/schedule.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "lowering/fusion.h"
#include "lowering/reuse.h"

namespace refluent::execution {
namespace {

using ir::Op;
using ir::Value;
using enum ir::OpKind;

bool updates(const Op* op) {
  return has(op->kind, ir::Trait::kUpdate) || std::ranges::any_of(op->blocks, [](const ir::Block* block) {
           return std::ranges::any_of(block->ops, updates);
         });
}

// Ops keep their order, but for two kinds that wait until their result is needed: those that fuse, so that their group
// can grow; and updates, so that whatever else reads the base comes first, and they can write over it.
class BlockScheduler {
 public:
  BlockScheduler(Scheduling& whole, std::span<Op* const> ops)
      : whole_(whole), fusion_(whole, tasks_), has_updates_(std::ranges::any_of(ops, updates)) {
    for (const Op* op : ops) add(*op);
  }

  Schedule finish_block(const ir::Values& results) {
    for (const Value* result : results) require(result);
    return {std::move(tasks_), results};
  }

  // Whatever still waits is offered for the commit.
  Schedule finish_fragment(const ir::Values& results) {
    Schedule schedule{std::exchange(tasks_, {}), results};
    fusion_.finish_all();
    for (const auto& [id, op] : waiting_) tasks_.push_back({.op = op});
    schedule.commit = std::move(tasks_);
    return schedule;
  }

 private:
  bool is_known(const Op& op) const {
    if (op.kind == kConstant || op.kind == kSize) return true;
    return (ir::is_elementwise(op.kind) || op.kind == kReshape) && ir::has_one_element(op.output()->type.shape) &&
           std::ranges::all_of(op.inputs, [&](const Value* input) { return whole_[input].is_known; });
  }

  static bool gives_zeros(const Op& op) {
    const bool sums = op.kind == kSum || op.kind == kReduceTo;
    return (ir::has_no_elements(op.output()->type.shape) && !has(op.kind, ir::Trait::kCanFail)) ||
           (sums && ir::has_no_elements(op.inputs[0]->type.shape));
  }

  bool may_wait(const Op& op) const {
    if (op.kind != kReshape) return has(op.kind, ir::Trait::kUpdate);
    return waiting_.contains(op.inputs[0]->id) && op.inputs[0]->op->kind != kReshape;
  }

  void add(const Op& op) {
    if (gives_zeros(op)) {
      tasks_.push_back({.kind = Task::Kind::kZeros, .op = &op});
    } else if (is_known(op)) {
      whole_[op.output()].is_known = true;
      tasks_.push_back({.kind = Task::Kind::kKnown, .op = &op});
    } else if (Fusion::takes(op.kind)) {
      for (const Value* input : op.inputs) {
        resume(input);
        if (has_updates_) fused_readers_[storage_of(input)].push_back(op.output());
      }
      fusion_.add(op);
    } else if (may_wait(op)) {
      if (op.kind != kReshape) std::ranges::for_each(op.inputs, [&](const Value* input) { require(input); });
      waiting_[op.output()->id] = &op;
    } else {
      append(op);
    }
  }

  void append(const Op& op) {
    Task task{.op = &op};
    task.for_each_read([&](const Value* value) { require(value); });
    if (has_updates_ && updates(&op)) task.for_each_read([&](const Value* value) { finish_readers(value); });
    for (const ir::Block* block : op.blocks)
      task.blocks.push_back(BlockScheduler(whole_, block->ops).finish_block(block->results));
    task.reads_index = ir::is_loop(op.kind) && whole_.uses.count(ir::Loop(op).index()) > 0;
    tasks_.push_back(std::move(task));
  }

  void finish_readers(const Value* value) {
    const auto readers = fused_readers_.extract(storage_of(value));
    if (!readers) return;
    for (const Value* reader : readers.mapped()) fusion_.finish(reader);
  }

  void resume(const Value* value) {
    if (const auto waiting = waiting_.extract(value->id)) append(*waiting.mapped());
  }

  void require(const Value* value) {
    fusion_.finish(value);
    resume(value);
  }

  Scheduling& whole_;
  std::vector<Task> tasks_;
  Fusion fusion_;
  bool has_updates_;
  std::map<int, const Op*> waiting_;  // By the id of the result.
  std::unordered_map<const Value*, std::vector<const Value*>> fused_readers_;
};

void note_last_values(Scheduling& whole, const passes::Fragment& fragment, const Overwrites& overwrites) {
  for (const auto& [result, argument] : overwrites) whole[fragment.results[result]].is_last = true;
  for (const Op* op : std::views::reverse(fragment.ops)) {
    if (op->outputs.empty()) continue;
    const Value* value = op->output();
    const auto waits = [&](const Op* reader) {
      if (reader == nullptr) return whole[value].is_last;
      return whole[reader->output()].is_last && reader->output()->type.shape == value->type.shape;
    };
    whole[value].is_last = ir::is_elementwise(op->kind) && std::ranges::all_of(whole.uses.of(value), waits);
  }
}

}  // namespace

Schedule make_schedule(const passes::Fragment& fragment, const Overwrites& overwrites, bool fuses) {
  const size_t value_count = fragment.graph->values.size();
  Scheduling whole{
      {fragment.ops, fragment.results}, symbols_of(*fragment.graph), fuses, std::vector<Scheduling::Note>(value_count)};
  note_last_values(whole, fragment, overwrites);
  Schedule schedule = BlockScheduler(whole, fragment.ops).finish_fragment(fragment.results);
  schedule.arguments = fragment.arguments;
  schedule.value_count = value_count;
  reuse_buffers(schedule, overwrites, whole.uses);
  return schedule;
}

}  // namespace refluent::execution
