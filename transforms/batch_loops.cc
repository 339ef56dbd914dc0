// Where members stop apart, one that is done repeats its own last step until all are. That step has not failed, and
// gives the member's results again, so nothing needs to be kept from it.
#include "control_flow/block_builder.h"
#include "ops/ops.h"
#include "ops/support.h"
#include "transforms/batcher.h"

namespace refluent::ir {
namespace {

using enum OpKind;

/// A carry of such a loop: what a step reads, and what it last gave.
struct HeldCarry {
  HeldCarry(LoopBuilder& builder, const Variable& initial)
      : read(builder.carry(initial)), given(builder.carry(initial)) {}

  void update(LoopBuilder& builder, const Variable& next, const Variable& goes_on) const {
    builder.update(read, choose_by_member(goes_on, next, read));
    builder.update(given, next);
  }

  Variable read, given;
};

}  // namespace

void Batcher::run_in_step(const Loop& loop) {
  Variables given;
  for (size_t i = 0; i < loop.carries; ++i) given.push_back(as(loop.initial(i), loop.carry(i)));
  for (size_t i = 0; i < loop.sequences; ++i) {
    const Variable sequence = (*this)[loop.sequence(i)];
    given.push_back(is_batched(loop.sequence(i)) ? moved(sequence, 0, 1) : sequence);
  }
  const Size length = sizes_of(loop.op)[0];

  LoopBuilder builder(program_);
  map(loop.index(), builder.index());
  for (size_t i = 0; i < loop.carries; ++i) map(loop.carry(i), builder.carry(given[i]));
  for (size_t i = 0; i < loop.sequences; ++i) map(loop.slice(i), builder.slice(given[loop.carries + i]));
  run(loop.body);
  for (size_t i = 0; i < loop.carries; ++i) builder.update((*this)[loop.carry(i)], as(loop.next(i), loop.carry(i)));
  for (size_t i = 0; i < loop.outputs; ++i) builder.output((*this)[loop.output(i)]);
  const LoopValues values = builder.finish(loop.op.kind, length, loop.op.attributes);

  for (size_t i = 0; i < loop.carries; ++i) map(loop.last(i), values.carries[i]);
  for (size_t i = 0; i < loop.outputs; ++i) {
    map(loop.stacked(i), is_batched(loop.output(i)) ? moved(values.outputs[i], 0, 1) : values.outputs[i]);
  }
}

void Batcher::run_diverging_while(const Loop& loop) {
  const auto limit = loop.op.size_operands();
  const bool has_own_limits = !limit.empty() && is_batched(limit[0]);
  Variables initial;
  for (size_t i = 0; i < loop.carries; ++i) initial.push_back(stacked(loop.initial(i)));
  const Variable starts = has_own_limits ? initial[0] & ((*this)[limit[0]] > 0) : initial[0];
  const Size most_steps = has_own_limits ? longest(limit[0]) : sizes_of(loop.op)[0];

  const Understudies understudies(*this, starts, loop.op.captures);
  const Variable limits = has_own_limits ? understudies.of(limit[0]) : Variable();
  Variables given = {any(starts), scalar(program_, 0, DType::kInt64)};
  for (size_t i = 0; i < loop.carries; ++i) given.push_back(understudies.of(loop.initial(i)));

  LoopBuilder builder(program_);
  const Variable flag = builder.carry(given[0]);
  const Variable steps = builder.carry(given[1]);
  std::vector<HeldCarry> carries;
  for (size_t i = 0; i < loop.carries; ++i) map(loop.carry(i), carries.emplace_back(builder, given[2 + i]).read);
  map(loop.index(), carries[1].read);
  run(loop.body);
  Variable goes_on = stacked(loop.next(0));
  if (has_own_limits) goes_on = goes_on & (stacked(loop.next(1)) < limits);
  builder.update(flag, any(goes_on));
  builder.update(steps, steps + 1);
  for (size_t i = 0; i < loop.carries; ++i) carries[i].update(builder, stacked(loop.next(i)), goes_on);
  for (size_t i = 0; i < loop.outputs; ++i) builder.output(stacked(loop.output(i)));
  const LoopValues values = builder.finish(kWhile, most_steps, loop.op.attributes);

  for (size_t i = 0; i < loop.carries; ++i) {
    map(loop.last(i), choose_by_member(starts, values.carries[3 + (2 * i)], initial[i]));
  }
  for (size_t i = 0; i < loop.outputs; ++i) map(loop.stacked(i), moved(values.outputs[i], 0, 1));
  longest_.emplace(loop.last(1), values.carries[1]);
}

// Going backwards, a short member repeats its first step until its turn comes.
void Batcher::run_diverging_scan(const Loop& loop) {
  Value* length = loop.op.size_operands()[0];
  const Size most_steps = longest(length);
  Variable lengths = (*this)[length];
  Variables initial;
  Variables sequences;
  for (size_t i = 0; i < loop.carries; ++i) initial.push_back(stacked(loop.initial(i)));
  for (size_t i = 0; i < loop.sequences; ++i) {
    sequences.push_back(merged(moved((*this)[loop.sequence(i)], 0, 1), 0, 2));
    Value* own = variation_.length_of(loop.sequence(i));
    if (own == variation_.length_of(length)) continue;
    lengths = check(lengths, lengths == (*this)[own], "the loop's length and a sequence differ in size");
  }
  const Variable starts = lengths > 0;

  const Understudies understudies(*this, starts, loop.op.captures);
  const Variable last_steps = gathered(lengths, understudies.sources(), 0) - 1;
  const Variable indices = minimum(expand_dims(iota(program_, most_steps), 1), last_steps);
  const Variable places = (indices * to_operand(count_)) + understudies.sources();
  for (Variable& sequence : sequences) sequence = gathered(sequence, places, 0);
  Variables given;
  for (size_t i = 0; i < loop.carries; ++i) given.push_back(understudies.of(loop.initial(i)));

  LoopBuilder builder(program_);
  std::vector<HeldCarry> carries;
  for (size_t i = 0; i < loop.carries; ++i) map(loop.carry(i), carries.emplace_back(builder, given[i]).read);
  for (size_t i = 0; i < loop.sequences; ++i) map(loop.slice(i), builder.slice(sequences[i]));
  map(loop.index(), minimum(builder.index(), last_steps));
  run(loop.body);
  const Variable goes_on = loop.reverse ? builder.index() <= last_steps : builder.index() < last_steps;
  for (size_t i = 0; i < loop.carries; ++i) carries[i].update(builder, stacked(loop.next(i)), goes_on);
  for (size_t i = 0; i < loop.outputs; ++i) builder.output(stacked(loop.output(i)));
  const LoopValues values = builder.finish(kScan, most_steps, loop.op.attributes);

  for (size_t i = 0; i < loop.carries; ++i) {
    map(loop.last(i), choose_by_member(starts, values.carries[(2 * i) + (loop.reverse ? 0 : 1)], initial[i]));
  }
  for (size_t i = 0; i < loop.outputs; ++i) map(loop.stacked(i), moved(values.outputs[i], 0, 1));
}

}  // namespace refluent::ir
