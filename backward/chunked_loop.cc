#include "backward/chunked_loop.h"

#include <cmath>
#include <utility>

#include "backward/masks.h"
#include "backward/step_cotangent.h"
#include "control_flow/block_builder.h"
#include "control_flow/call.h"
#include "graph/copier.h"
#include "ops/elementwise.h"
#include "ops/support.h"

namespace refluent::ir {
namespace {

Size chunk_length(const Size& steps) {
  if (steps.known()) return std::max<int64_t>(1, std::llround(std::sqrt(*steps.known())));
  return Size::max(1, astype(round(sqrt(astype(steps.scalar(), DType::kFloat64))), DType::kInt64));
}

// Replaces the first `dropped` axes of `x`.
Variable with_leading(const Variable& x, int dropped, Sizes sizes) {
  for (int axis = dropped; axis < x.rank(); ++axis) sizes.push_back(x.size(axis));
  return reshaped(x, sizes);
}

class ChunkedLoop {
 public:
  ChunkedLoop(const Program& program, const Op& op, const Variables& given, const Cotangents& cotangents)
      : program_(program), loop_(op), given_(given), steps_(steps_taken(program, op)), chunk_(chunk_length(steps_)) {
    for (size_t i = 0; i < loop_.outputs; ++i) {
      const Cotangent& given = cotangents[loop_.carries + i];
      const bool has_formula =
          !given.masked() || (given.mask.rank() == given.value.rank() && StepCotangent(op, given.mask).exists());
      formulas_.emplace_back(op, has_formula ? given.value : Variable());
      formulas_.emplace_back(op, formulas_.back().exists() ? given.mask : Variable());
    }
  }

  Values build() const {
    const Size chunks = steps_ / chunk_;
    const Size whole = chunks * chunk_;
    Variables carries(given_.begin(), given_.begin() + static_cast<ptrdiff_t>(loop_.carries));
    Variables heads;
    Variables tails;
    for (const Variable& sequence : sequences()) {
      heads.push_back(with_leading(sliced(sequence, 0, 0, whole), 1, {chunks, chunk_}));
      tails.push_back(sliced(sequence, 0, whole, steps_ - whole));
    }

    LoopValues head;
    LoopValues tail;
    const auto run_head = [&] {
      head = scan_over(carries, heads, chunks, /*over_chunks=*/true,
                       [&](const Variable& index, const Variables& arguments) {
                         const auto first_slice = arguments.begin() + static_cast<ptrdiff_t>(loop_.carries);
                         return run_steps({arguments.begin(), first_slice}, {first_slice, arguments.end()},
                                          Size(index) * chunk_, chunk_);
                       });
      carries = head.carries;
    };
    if (!loop_.reverse) run_head();
    tail = run_steps(carries, tails, whole, steps_ - whole);
    carries = tail.carries;
    if (loop_.reverse) run_head();

    Values results;
    for (const Variable& carry : carries) results.push_back(Access::value(carry));
    for (size_t i = 0; i < loop_.outputs; ++i) {
      // Either part may have no steps, and so may not know its other sizes.
      const auto fitted = [&](const Variable& part, const Size& length) {
        Sizes sizes = {length};
        const Variable whole_output = Access::variable(program_, loop_.stacked(i));
        for (int axis = 1; axis < whole_output.rank(); ++axis) sizes.push_back(whole_output.size(axis));
        return reshaped(part, sizes);
      };
      const Variables parts = {fitted(head.outputs[i], whole), fitted(tail.outputs[i], steps_ - whole)};
      results.push_back(Access::value(emit(OpKind::kConcat, parts, {{"axis", 0}})));
    }
    return results;
  }

 private:
  using Body = std::function<LoopValues(const Variable& index, const Variables& arguments)>;

  // The loop's own, then those of each formula.
  Variables sequences() const {
    Variables all;
    for (size_t i = 0; i < loop_.sequences; ++i) all.push_back(given_[loop_.carries + i]);
    for (const StepCotangent& formula : formulas_) {
      for (Value* value : formula.sequences()) {
        const Variable sequence = Access::variable(program_, value);
        Sizes sizes = sequence.sizes();
        sizes[0] = steps_;
        all.push_back(emit(program_, OpKind::kBroadcastTo, {sequence}, {}, sizes));
      }
    }
    return all;
  }

  // `output`, but its cotangent is `own`, whatever the stack of all outputs is given.
  Variable with_cotangent(const Variable& output, const Variable& own) const {
    const auto gradient = [&](const Variables&, const Variables&, const Variables&) { return Variables{own}; };
    return call(program_, "step_output", [](const Variables& same) { return same; }, {output},
                {.gradient = gradient})[0];
  }

  LoopValues scan_over(const Variables& initial, const Variables& sequences, const Size& length, bool over_chunks,
                       const Body& body) const {
    LoopBuilder builder(program_);
    Variables arguments;
    for (const Variable& value : initial) arguments.push_back(builder.carry(value));
    for (const Variable& sequence : sequences) arguments.push_back(builder.slice(sequence));
    const LoopValues step = body(builder.index(), arguments);
    for (size_t i = 0; i < initial.size(); ++i) builder.update(arguments[i], step.carries[i]);
    for (const Variable& output : step.outputs) builder.output(output);
    Attributes attributes;
    if (loop_.reverse) attributes.set("reverse", 1);
    if (over_chunks) attributes.set("chunks", 1);
    return builder.finish(OpKind::kScan, length, std::move(attributes));
  }

  // Each step keeps its index in the whole loop, and with it its random numbers.
  LoopValues run_steps(const Variables& initial, const Variables& sequences, const Size& first,
                       const Size& count) const {
    return scan_over(initial, sequences, count, /*over_chunks=*/false,
                     [&](const Variable& index, const Variables& arguments) {
                       Copier copier(*Access::graph(program_));
                       Value* whole_index = Access::value(emit(OpKind::kAdd, {first.in(program_), index}));
                       whole_index->repeats = loop_.index();
                       copier.map(loop_.index(), whole_index);
                       const size_t own = loop_.carries + loop_.sequences;
                       for (size_t i = 0; i < own; ++i)
                         copier.map(loop_.body.arguments[1 + i], Access::value(arguments[i]));
                       for (size_t i = 0; i < loop_.op.captures.size(); ++i) {
                         copier.map(loop_.op.captures[i], Access::value(given_[own + i]));
                       }
                       const Values results = copier.inline_block(loop_.body);
                       LoopValues step;
                       for (size_t i = 0; i < loop_.carries; ++i)
                         step.carries.push_back(Access::variable(program_, results[i]));
                       std::span<const Variable> slices = std::span(arguments).subspan(own);
                       const auto at_this_step = [&](const StepCotangent& formula) {
                         const std::span<const Variable> own_slices =
                             std::exchange(slices, slices.subspan(formula.sequences().size()));
                         return formula.exists() ? formula.build(program_, results, own_slices) : Variable();
                       };
                       for (size_t i = 0; i < loop_.outputs; ++i) {
                         Variable output = Access::variable(program_, results[loop_.carries + i]);
                         const Variable cotangent = at_this_step(formulas_[2 * i]);
                         const Variable mask = at_this_step(formulas_[(2 * i) + 1]);
                         if (mask.valid()) output = where(as_flags(mask), output, 0);
                         step.outputs.push_back(cotangent.valid() ? with_cotangent(output, cotangent) : output);
                       }
                       return step;
                     });
  }

  const Program& program_;
  const Loop loop_;
  const Variables& given_;
  const Size steps_;
  const Size chunk_;
  std::vector<StepCotangent> formulas_;  // For each output, its cotangent and then its mask.
};

}  // namespace

Size steps_taken(const Program& program, const Op& loop) {
  return loop.kind == OpKind::kWhile ? Access::variable(program, Loop(loop).last(1)) : decode_sizes(program, loop)[0];
}

Values repeat_in_chunks(const Program& program, const Op& loop, const Variables& given, const Cotangents& cotangents) {
  return ChunkedLoop(program, loop, given, cotangents).build();
}

}  // namespace refluent::ir
