// The gradient of a loop is a scan in the other direction. The forward loop stacks its carries, as ordinary outputs;
// each step of the gradient repeats the forward step from them, and sweeps the copy.
#include "backward/chunked_loop.h"
#include "backward/exit.h"
#include "backward/rules.h"
#include "backward/sweep.h"
#include "control_flow/block_builder.h"
#include "control_flow/call.h"
#include "control_flow/copier.h"
#include "graph/op_table.h"
#include "ops/elementwise.h"

namespace refluent::ir {
namespace {

bool is_over_chunks(const Op& loop) {
  return loop.attributes.flag("recompute") && loop.attributes.integer("recompute") == kOverChunks;
}

// The output that stacks a value of the body, which is added if the loop has none.
Value* stacked(Graph& graph, Op& op, Value* value) {
  const Loop loop(op);
  for (size_t i = 0; i < loop.outputs; ++i) {
    if (loop.output(i) == value) return loop.stacked(i);
  }
  Type type = value->type;
  int64_t length = op.kind == OpKind::kScan && loop.length != kFromOperand ? loop.length : kUnknown;
  for (size_t i = 0; i < loop.sequences; ++i) length = std::max(length, loop.sequence(i)->type.shape[0]);
  type.shape.insert(type.shape.begin(), length);
  if (type.shape.size() > kMaxRank) refuse("a carry has too many axes for the gradient to stack it");
  loop.body.results.push_back(value);
  return graph.add_output(&op, std::move(type));
}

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
      map_to_slice(forward_.carry(i), stacked(sweep_.graph(), reversal_.op, forward_.carry(i)));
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
      seeds[i] = {builder_.slice(all.settled()), all.scalar_mask(), true};
      if (all.masked() && !seeds[i].masked()) seeds[i].mask = builder_.slice(broadcast_like(all.mask, all.value));
    }
    return seeds;
  }

  void end_carry(const Carried& carried, const Cotangent& cotangent) {
    builder_.update(carried.gradient.value, cotangent.settled_or_zeros(carried.gradient.value));
    if (carried.arrived.value.valid()) builder_.update(carried.arrived.value, cotangent.presence(program_));
    const bool sure = !carried.arrived.value.valid() || is_sure(cotangent);
    results_.push_back(
        {forward_.initial(carried.index), carried.gradient.place, false, sure ? Slot() : carried.arrived});
  }

  void stack(Value* sequence, const Cotangent& cotangent) {
    if (!cotangent.present()) return;
    builder_.output(cotangent.settled());
    results_.push_back({sequence, outputs_++, true, at_any_step(cotangent)});
  }

  void accumulate(Value* capture, const Cotangent& cotangent) {
    if (!cotangent.present()) return;
    const Slot total = add_carry(zeros_like(sweep_.variable(capture)));
    builder_.update(total.value, total.value + cotangent.settled());
    results_.push_back({capture, total.place, false, at_any_step(cotangent)});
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
    if (is_over_chunks(reversal_.op)) attributes.set("recompute", kOverChunks);
    const LoopValues values = builder_.finish(OpKind::kScan, length_, std::move(attributes));

    Contributions contributions;
    for (const Result& result : results_) {
      Variable gradient = (result.is_stacked ? values.outputs : values.carries)[result.place];
      // A loop of no steps may be unable to tell the sizes of what it would have stacked.
      if (result.is_stacked && !Access::value(gradient)->type.is_static()) {
        gradient = reshape_to(gradient, sweep_.variable(result.of).sizes());
      }
      const Variable mask = result.arrived.value.valid() ? values.carries[result.arrived.place] : Variable();
      contributions.emplace_back(result.of, Cotangent{gradient, mask, true});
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
  if (!reversal.op.attributes.flag("recompute") || is_over_chunks(reversal.op)) {
    return LoopReversal(reversal).run();
  }
  Contributions contributions = reverse_in_chunks(reversal);
  // Fetching "v@GRAD" from the body keeps a value for every step anyway, so the ordinary gradient serves for that. It
  // runs only then.
  if (reversal.sweep.is_observed()) LoopReversal(reversal).run();
  return contributions;
}

}  // namespace refluent::ir
