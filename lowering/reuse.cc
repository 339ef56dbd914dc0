#include "lowering/reuse.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "passes/updates.h"

namespace refluent::execution {
namespace {

using ir::Value;
using passes::behind_reshapes;
using ValueSet = std::unordered_set<const Value*>;
using enum ir::OpKind;

bool is_update(const Task& task) { return task.kind == Task::Kind::kOp && has(task.op->kind, ir::Trait::kUpdate); }

bool holds_update(const Task& task) {
  return is_update(task) || std::ranges::any_of(task.blocks, [](const Schedule& block) {
           return std::ranges::any_of(block.tasks, holds_update);
         });
}

int times_read(const Task& task, const Value* storage) {
  int count = 0;
  task.for_each_read([&](const Value* value) { count += storage_of(value) == storage ? 1 : 0; });
  return count;
}

class BlockReuse {
 public:
  // `given` are the values from outside whose memory the block may write over.
  BlockReuse(Schedule& schedule, ValueSet given) : owned_(std::move(given)) {
    if (std::ranges::none_of(schedule.tasks, holds_update)) return;
    for (const Task& task : schedule.tasks) note(task);
    const auto outlives = [&](const Value* value) { owned_.erase(storage_of(value)); };
    for (const Task& task : schedule.commit) task.for_each_read(outlives);
    std::ranges::for_each(schedule.results, outlives);
    for (Task& task : schedule.tasks) {
      if (!holds_update(task)) continue;
      if (is_update(task) && may_take(task, task.op->inputs[0])) take(task, 0, task.op->inputs[0]);
      if (ir::is_loop(task.op->kind)) through_loop(task);
      if (task.op->kind == kCond) through_cond(task);
    }
  }

  // The value whose memory holds this one, element for element.
  const Value* origin(const Value* value) const {
    const auto found = origins_.find(behind_reshapes(value));
    return found == origins_.end() ? behind_reshapes(value) : found->second;
  }

 private:
  void note(const Task& task) {
    task.for_each_read([&](const Value* value) { last_reader_[storage_of(value)] = &task; });
    if (task.kind == Task::Kind::kRegion) owned_.insert(task.group.outputs.begin(), task.group.outputs.end());
    if (task.kind != Task::Kind::kOp) return;
    // A concatenation and its pieces share their memory.
    if (task.op->kind == kConcat)
      return task.for_each_read([&](const Value* piece) { owned_.erase(storage_of(piece)); });
    owned_.insert(task.op->outputs.begin(), task.op->outputs.end());
  }

  bool ends_in(const Task& task, const Value* storage) const {
    return owned_.contains(storage) && last_reader_.at(storage) == &task;
  }

  bool may_take(const Task& task, const Value* base) const {
    const Value* storage = storage_of(base);
    return behind_reshapes(base) == storage && ends_in(task, storage) && times_read(task, storage) == 1;
  }

  void take(Task& task, size_t output, const Value* base) {
    task.bases[output] = base;
    origins_[task.op->outputs[output]] = origin(base);
  }

  void through_loop(Task& task) {
    const ir::Loop loop(*task.op);
    const auto carries = std::span(loop.body.arguments).subspan(1, loop.carries);
    const BlockReuse body(task.blocks[0], {carries.begin(), carries.end()});
    for (size_t i = 0; i < loop.carries; ++i) {
      // A while loop reads its flag from the carry's own buffer.
      const bool is_flag = loop.op.kind == kWhile && i == 0;
      task.stays.push_back(!is_flag && body.origin(loop.next(i)) == loop.carry(i));
      if (task.stays[i] && may_take(task, loop.initial(i))) take(task, i, loop.initial(i));
    }
  }

  void through_cond(Task& task) {
    ValueSet ending;
    for (const Value* capture : task.op->captures) {
      if (ends_in(task, storage_of(capture))) ending.insert(storage_of(capture));
    }
    const BlockReuse if_true(task.blocks[0], ending);
    const BlockReuse if_false(task.blocks[1], ending);
    for (const Value* output : task.op->outputs) {
      const Value* base = if_true.origin(task.blocks[0].results[output->index]);
      if (base == if_false.origin(task.blocks[1].results[output->index]) && base->type == output->type &&
          ending.erase(base) > 0) {
        take(task, output->index, base);
      }
    }
  }

  ValueSet owned_;
  std::unordered_map<const Value*, const Task*> last_reader_;
  std::unordered_map<const Value*, const Value*> origins_;
};

class CommitChoice {
 public:
  CommitChoice(Schedule& schedule, const Overwrites& overwrites, const ir::Uses& uses)
      : schedule_(schedule), overwrites_(overwrites) {
    for (const auto& [place, argument] : overwrites) {
      const Value* result = schedule.results[place];
      if (result->type != argument->type || std::ranges::count(uses.of(result), nullptr) != 1) continue;
      if (result == argument) schedule.overwritten[place] = argument;
      places_[result] = place;
      const Value* inner = behind_reshapes(result);
      if (inner != result && result->op->inputs[0] == inner && uses.count(inner) == 1) places_[inner] = place;
    }
  }

  void choose() {
    keep_if([&](const Task& task) { return writes_only_updates(task); });
    std::unordered_map<const Value*, int> reads;
    for (const Task& task : schedule_.commit)
      task.for_each_read([&](const Value* value) { ++reads[storage_of(value)]; });
    // An argument is overwritten only by its one reader, element for element.
    keep_if([&](const Task& task) {
      return std::ranges::all_of(outputs_of(task), [&](const Value* output) {
        const Value* argument = argument_for(output);
        const bool in_step = is_update(task) || std::ranges::count(task.group.inputs, argument) > 0;
        return reads[argument] == (in_step ? 1 : 0);
      });
    });
    for (Task& task : schedule_.commit) {
      if (is_update(task)) task.bases[0] = task.op->inputs[0];
      for (const Value* output : outputs_of(task)) schedule_.overwritten[places_.at(output)] = argument_for(output);
    }
  }

 private:
  static bool is_reshape(const Task& task) { return task.kind == Task::Kind::kOp && task.op->kind == kReshape; }
  static const ir::Values& outputs_of(const Task& task) {
    return task.kind == Task::Kind::kRegion ? task.group.outputs : task.op->outputs;
  }
  const Value* argument_for(const Value* output) const { return overwrites_.at(places_.at(output)); }

  bool writes_only_updates(const Task& task) const {
    const auto is_stored = [&](const Value* output) {
      return places_.contains(output) && !has(output->op->kind, ir::Trait::kReduction);
    };
    if (!std::ranges::all_of(outputs_of(task), is_stored)) return false;
    return !is_update(task) || (behind_reshapes(task.op->inputs[0]) == argument_for(task.op->output()) &&
                                passes::has_checked_indices(*task.op));
  }

  // The others run before the commit. A reshape goes where its operand went.
  template <typename Predicate>
  void keep_if(const Predicate& qualifies) {
    ValueSet kept;
    for (Task& task : std::exchange(schedule_.commit, {})) {
      const bool stays = is_reshape(task) ? kept.contains(task.op->inputs[0]) : qualifies(task);
      if (stays && is_update(task)) kept.insert(task.op->output());
      (stays ? schedule_.commit : schedule_.tasks).push_back(std::move(task));
    }
  }

  Schedule& schedule_;
  const Overwrites& overwrites_;
  std::unordered_map<const Value*, size_t> places_;  // Of the result that each candidate is.
};

}  // namespace

const Value* storage_of(const Value* value) {
  while (value->op != nullptr && (has(value->op->kind, ir::Trait::kView) || value->op->kind == kBarrier)) {
    value = value->op->inputs[0];
  }
  return value;
}

void reuse_buffers(Schedule& schedule, const Overwrites& overwrites, const ir::Uses& uses) {
  CommitChoice(schedule, overwrites, uses).choose();
  const BlockReuse root(schedule, {});
}

}  // namespace refluent::execution
