// The gradient of a loop is a scan in the other direction. The forward loop stacks its carries, as ordinary outputs;
// each step of the gradient repeats the forward step from them, and sweeps the copy.
#include "backward/chunked_loop.h"
#include "backward/exit.h"
#include "backward/rules.h"
#include "backward/sweep.h"
#include "control_flow/block_builder.h"
#include "control_flow/call.h"
#include "graph/copier.h"
#include "graph/edits.h"
#include "graph/op_table.h"
#include "ops/elementwise.h"

namespace refluent::ir {
namespace {

class LoopReversal {
 public:
  explicit LoopReversal(const Reversal& reversal)
      : reversal_(reversal),
        sweep_(reversal.sweep),
        program_(sweep_.program()),
        forward_(reversal.op),
        length_(steps_taken(program_, reversal.op)),
        builder_(program_),
        copier_(sweep_.graph()) {}

  Contributions run() {
    begin_carries();
    const Values results = repeat_step();
    Values sources;
    for (const Carried& carried : carried_) sources.push_back(copier_(forward_.carry(carried.index)));
    Values sequences;
    for (size_t i = 0; i < forward_.sequences; ++i) {
      if (!reversal_.activity.contains(forward_.slice(i))) continue;
      sequences.push_back(forward_.sequence(i));
      sources.push_back(copier_(forward_.slice(i)));
    }
    const Values captures = reversal_.active(reversal_.op.captures);
    sources.insert(sources.end(), captures.begin(), captures.end());

    const Cotangents found = sweep_.through_this_block(results, seeds(results.size()), sources);
    auto next = found.begin();
    for (const Carried& carried : carried_) end_carry(carried, *next++);
    for (Value* sequence : sequences) stack(sequence, *next++);
    for (Value* capture : captures) accumulate(capture, *next++);
    return finish();
  }

 private:
  // A carry of the gradient loop: its value in the body, and its place among the carries.
  struct Slot {
    Variable value;
    size_t place = 0;
  };
  struct Carried {
    size_t index;
    Slot gradient;
    Slot arrived;  // A flag, unless a gradient is sure to arrive at every step.
  };
  struct Result {
    Value* of;
    size_t place;
    bool is_stacked;
    Slot arrived;
    std::optional<size_t> mask = std::nullopt;  // The place of a mask of elements, among the same kind as the gradient.
  };

  Slot add_carry(const Variable& initial) { return {builder_.carry(initial), carries_++}; }

  void begin_carries() {
    for (size_t i = 0; i < forward_.carries; ++i) {
      const bool feeds_later_steps = reversal_.activity.contains(forward_.carry(i));
      if (!feeds_later_steps && !reversal_.activity.contains(forward_.last(i))) continue;
      const Cotangent& last = reversal_.cotangents[i];
      const bool sure = feeds_later_steps && last.present() && !last.scalar_mask().valid();
      const Slot gradient = add_carry(last.settled_or_zeros(sweep_.variable(forward_.initial(i))));
      carried_.push_back({i, gradient, sure ? Slot() : add_carry(last.presence(program_))});
    }
  }

  Values repeat_step() {
    copier_.map(forward_.index(), Access::value(builder_.index()));
    const auto map_to_slice = [&](const Value* argument, Value* sequence) {
      copier_.map(argument, Access::value(builder_.slice(sweep_.variable(sequence))));
    };
    for (size_t i = 0; i < forward_.carries; ++i) {
      map_to_slice(forward_.carry(i), ir::LoopEditor(sweep_.graph(), reversal_.op).stack(forward_.carry(i)));
    }
    for (size_t i = 0; i < forward_.sequences; ++i) map_to_slice(forward_.slice(i), forward_.sequence(i));
    return copier_.inline_block(forward_.body);
  }

  Cotangents seeds(size_t count) {
    Cotangents seeds(count);
    for (const Carried& carried : carried_)
      seeds[carried.index] = {carried.gradient.value, carried.arrived.value, true};
    for (size_t i = forward_.carries; i < reversal_.cotangents.size(); ++i) {
      const Cotangent& all = reversal_.cotangents[i];
      if (!all.present()) continue;
      const Variable mask = all.masks_elements() ? builder_.slice(all.whole_mask(all.value)) : Variable();
      seeds[i] = already_masked(builder_.slice(all.settled()), all.scalar_mask(), mask);
    }
    return seeds;
  }

  void end_carry(const Carried& carried, const Cotangent& cotangent) {
    builder_.update(carried.gradient.value, cotangent.settled_or_zeros(carried.gradient.value));
    const Cotangent& last = reversal_.cotangents[carried.index];
    Slot arrived = carried.arrived;
    if (!arrived.value.valid() && (!cotangent.present() || cotangent.scalar_mask().valid()))
      arrived = add_carry(last.presence(program_));
    if (arrived.value.valid()) builder_.update(arrived.value, cotangent.presence(program_));
    Value* initial = forward_.initial(carried.index);
    Result& result =
        results_.emplace_back(initial, carried.gradient.place, false, is_sure(cotangent) ? Slot() : arrived);
    if (!cotangent.masks_elements()) return;
    const Slot mask = add_carry(last.whole_mask(sweep_.variable(initial)));
    builder_.update(mask.value, cotangent.whole_mask(mask.value));
    result.mask = mask.place;
  }

  void stack(Value* sequence, const Cotangent& cotangent) {
    if (!cotangent.present()) return;
    builder_.output(cotangent.settled());
    Result& result = results_.emplace_back(sequence, outputs_++, true, at_any_step(cotangent));
    if (!cotangent.masked()) return;
    builder_.output(cotangent.whole_mask(cotangent.value));
    result.mask = outputs_++;
  }

  void accumulate(Value* capture, const Cotangent& cotangent) {
    if (!cotangent.present()) return;
    const Variable captured = sweep_.variable(capture);
    const Slot total = add_carry(zeros_like(captured));
    builder_.update(total.value, total.value + cotangent.settled());
    Result& result = results_.emplace_back(capture, total.place, false, at_any_step(cotangent));
    if (!cotangent.masks_elements()) return;
    const Slot mask = add_carry(Cotangent().whole_mask(captured));
    builder_.update(mask.value, mask.value | cotangent.mask);
    result.mask = mask.place;
  }

  bool is_sure(const Cotangent& cotangent) const {
    return length_.known() > 0 && cotangent.present() && !cotangent.scalar_mask().valid();
  }

  Slot at_any_step(const Cotangent& cotangent) {
    if (is_sure(cotangent)) return {};
    Slot arrived = add_carry(scalar(program_, false, DType::kBool));
    builder_.update(arrived.value, emit(OpKind::kOr, {arrived.value, cotangent.presence(program_)}));
    return arrived;
  }

  Contributions finish() {
    Attributes attributes;
    if (!forward_.reverse) attributes.set("reverse", 1);
    if (forward_.chunks) attributes.set("chunks", 1);
    const LoopValues values = builder_.finish(OpKind::kScan, length_, std::move(attributes));

    Contributions contributions;
    for (const Result& result : results_) {
      const auto output = [&](size_t place) {
        if (!result.is_stacked) return values.carries[place];
        // A loop of no steps may be unable to tell the sizes of what it would have stacked.
        const Variable& stack = values.outputs[place];
        return Access::value(stack)->type.is_static() ? stack : reshape_to(stack, sweep_.variable(result.of).sizes());
      };
      const Variable arrived = result.arrived.value.valid() ? values.carries[result.arrived.place] : Variable();
      const Variable mask = result.mask ? output(*result.mask) : Variable();
      contributions.emplace_back(result.of, already_masked(output(result.place), arrived, mask));
    }
    return contributions;
  }

  const Reversal& reversal_;
  Sweep& sweep_;
  const Program& program_;
  const Loop forward_;
  const Size length_;
  LoopBuilder builder_;
  Copier copier_;
  std::vector<Carried> carried_;
  std::vector<Result> results_;
  size_t carries_ = 0;
  size_t outputs_ = 0;
};

// Differentiates the loop as a loop over chunks of steps. The ordinary rule then stores one set of carries for each
// chunk, and those of one chunk's steps at a time.
Contributions reverse_in_chunks(const Reversal& reversal) {
  Sweep sweep(reversal.sweep.program(), nullptr);
  const Op& op = reversal.op;
  Values outside(op.operands().begin(), op.operands().end());
  outside.insert(outside.end(), op.captures.begin(), op.captures.end());
  Exit exit(sweep, reversal.active(outside));

  const auto body = [&](const Variables& /*arguments*/) {
    Variables copies;
    Values active_copies;
    for (Value* value : outside) {
      copies.push_back(identity(sweep.variable(value)));
      if (reversal.activity.contains(value)) active_copies.push_back(Access::value(copies.back()));
    }
    const Values results = repeat_in_chunks(sweep.program(), op, copies, reversal.cotangents);
    return exit.results(sweep.through_this_block(results, reversal.cotangents, active_copies));
  };
  return exit.contributions(call(sweep.program(), "recomputed_loop_gradient", body, {}));
}

}  // namespace

Contributions reverse_loop(const Reversal& reversal) {
  if (!Loop(reversal.op).recompute) {
    return LoopReversal(reversal).run();
  }
  Contributions contributions = reverse_in_chunks(reversal);
  // Fetching "v@GRAD" from the body keeps a value for every step anyway, so the ordinary gradient serves for that. It
  // runs only then.
  if (reversal.sweep.is_observed()) LoopReversal(reversal).run();
  return contributions;
}

}  // namespace refluent::ir
