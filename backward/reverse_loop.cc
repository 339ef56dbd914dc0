// The gradient of a loop is a scan in the other direction. The forward loop stacks its carries, as ordinary outputs;
// each step of the gradient repeats the forward step from them, and sweeps the copy.
#include "backward/chunked_loop.h"
#include "backward/loop_masks.h"
#include "backward/masks.h"
#include "backward/sweep.h"
#include "control_flow/block_builder.h"
#include "graph/copier.h"
#include "graph/edits.h"
#include "graph/op_table.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "ops/support.h"

namespace refluent::ir {
namespace {

// A float32 sum of more terms than this loses digits that matter.
constexpr int64_t kLongestNarrowSum = 4096;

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
    const Activity& activity = reversal_.activity;
    Origins sources;
    for (const Carried& carried : carried_) {
      const Value* carry = forward_.carry(carried.index);
      const bool keeps_masks = carried.mask.value.valid() || carry->type.rank() == 0;
      const Hazard hazard = keeps_masks ? activity.hazard(carry) : Hazard::kNone;
      sources.push_back({copier_(forward_.carry(carried.index)), hazard});
    }
    Values sequences;
    for (size_t i = 0; i < forward_.sequences; ++i) {
      if (!activity.contains(forward_.slice(i))) continue;
      sequences.push_back(forward_.sequence(i));
      sources.push_back({copier_(forward_.slice(i)), activity.hazard(forward_.slice(i))});
    }
    const Origins captures = reversal_.active(reversal_.op.captures);
    sources.insert(sources.end(), captures.begin(), captures.end());

    const Cotangents found = sweep_.through_this_block(results, seeds(results.size()), sources);
    auto next = found.begin();
    for (const Carried& carried : carried_) end_carry(carried, *next++);
    for (Value* sequence : sequences) stack(sequence, *next++);
    for (const Origin& capture : captures) accumulate(capture.value, *next++);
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
    Slot mask;     // A mask of elements, if one can matter.
    /// What the step reads as that mask, and what it may read instead if no element turns out to be masked alone.
    Variable mask_read = {};
    Variable uniform_mask = {};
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
    const std::vector<CarriedMasks> masks = foresee_masks(reversal_);
    for (size_t i = 0; i < forward_.carries; ++i) {
      if (!reversal_.activity.contains(forward_.carry(i)) && !reversal_.activity.contains(forward_.last(i))) continue;
      const Cotangent& last = reversal_.cotangents[i];
      const Variable initial = sweep_.variable(forward_.initial(i));
      Carried& carried = carried_.emplace_back(i, add_carry(last.settled_or_zeros(initial)));
      if (masks[i].scalar) carried.arrived = add_carry(last.presence(program_));
      if (!masks[i].elements) continue;
      carried.mask = add_carry(last.whole_mask(initial));
      carried.uniform_mask = spread_over(carried.arrived.value, initial);
      carried.mask_read = identity(carried.mask.value);
    }
  }

  bool has_hazard(const Value* value) const { return reversal_.activity.hazard(value) != Hazard::kNone; }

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
    for (const Carried& carried : carried_) {
      seeds[carried.index] = already_masked(carried.gradient.value, carried.arrived.value, carried.mask_read);
    }
    for (size_t i = forward_.carries; i < reversal_.cotangents.size(); ++i) {
      const Cotangent& all = reversal_.cotangents[i];
      if (!all.present()) continue;
      const Variable mask = all.masks_elements() ? builder_.slice(spread_along(all.mask, all.value, {0})) : Variable();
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
    if (!carried.mask.value.valid()) return;
    builder_.update(carried.mask.value, cotangent.whole_mask(carried.mask.value));
    if (cotangent.masks_elements() || last.masks_elements()) {
      result.mask = carried.mask.place;
    } else {
      Access::value(carried.mask_read)->op->inputs[0] = Access::value(carried.uniform_mask);
    }
  }

  void stack(Value* sequence, const Cotangent& cotangent) {
    if (!cotangent.present()) return;
    builder_.output(cotangent.settled());
    Result& result = results_.emplace_back(sequence, outputs_++, true, at_any_step(cotangent));
    if (!cotangent.masked() || !has_hazard(sequence)) return;
    builder_.output(as_flags(spread_along(cotangent.mask, cotangent.value, {})));
    result.mask = outputs_++;
  }

  void accumulate(Value* capture, const Cotangent& cotangent) {
    if (!cotangent.present()) return;
    const Variable captured = sweep_.variable(capture);
    const bool is_long = length_.known().value_or(kLongestNarrowSum + 1) > kLongestNarrowSum;
    const DType dtype = is_long ? DType::kFloat64 : widened(captured.dtype());
    const Slot total = add_carry(program_.zeros(captured.sizes(), dtype));
    builder_.update(total.value, total.value + cast(cotangent.settled(), dtype));
    Result& result = results_.emplace_back(capture, total.place, false, at_any_step(cotangent));
    if (!cotangent.masks_elements() || !has_hazard(capture)) return;
    const Variable counts = spread_along(cotangent.mask, captured, {});
    const Slot mask = add_carry(program_.zeros(mask_sizes(counts, captured), counts.dtype()));
    builder_.update(mask.value, mask.value + counts);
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
      const Variable of = sweep_.variable(result.of);
      const Variables& outputs = result.is_stacked ? values.outputs : values.carries;
      Variable gradient = cast(outputs[result.place], of.dtype());
      Variable mask = result.mask ? outputs[*result.mask] : Variable();
      // A loop of no steps may be unable to tell the sizes of what it would have stacked.
      if (result.is_stacked && !Access::value(gradient)->type.is_static()) gradient = reshaped(gradient, of.sizes());
      if (result.is_stacked && mask.valid() && !Access::value(mask)->type.is_static()) {
        mask = reshaped(mask, mask_sizes(mask, of));
      }
      const Variable arrived = result.arrived.value.valid() ? values.carries[result.arrived.place] : Variable();
      contributions.emplace_back(result.of, already_masked(gradient, arrived, mask));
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
  Sweep sweep(reversal.sweep.program(), {});
  const Op& op = reversal.op;
  Values outside(op.operands().begin(), op.operands().end());
  outside.insert(outside.end(), op.captures.begin(), op.captures.end());

  const auto body = [&] {
    Variables copies;
    Origins sources;
    for (Value* value : outside) {
      Value* copy = Access::value(copies.emplace_back(identity(sweep.variable(value))));
      if (reversal.activity.contains(value)) sources.push_back({copy, reversal.activity.hazard(value)});
    }
    const Values results = repeat_in_chunks(sweep.program(), op, copies, reversal.cotangents);
    return sweep.through_this_block(results, reversal.cotangents, sources);
  };
  return gradient_call(sweep, "recomputed_loop_gradient", reversal.active(outside), body);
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
