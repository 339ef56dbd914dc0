// The gradients of cond and call. Each repeats its forward block and sweeps the copy, so that it needs nothing from the
// forward op but ordinary operands. The planner merges the repetition with the original where it can.
#include "backward/exit.h"
#include "backward/rules.h"
#include "backward/sweep.h"
#include "control_flow/call.h"
#include "graph/copier.h"
#include "ops/elementwise.h"

namespace refluent::ir {
namespace {

// Sizes that were unknown when a gradient block was built are checked when they are known.
Variable checked_like(Variable gradient, const Variable& argument) {
  if (Access::value(gradient)->type.is_static() && Access::value(argument)->type.is_static()) return gradient;
  const Program program = gradient.program();
  for (int axis = 0; axis < argument.rank(); ++axis) {
    if (argument.size(axis).known() && gradient.size(axis).known()) continue;
    const Variable agree = gradient.size(axis).in(program) == argument.size(axis).in(program);
    gradient = emit(OpKind::kCheck, {gradient, agree},
                    {{"message", "its gradient function gives a value of another shape than the argument's"}});
  }
  return reshape_to(gradient, argument.sizes());
}

Contributions reverse_custom(const Reversal& reversal) {
  const Op& op = reversal.op;
  const Sweep& sweep = reversal.sweep;
  // With one result, a mask says which of its elements matter. With several, a scalar one says so for that result
  // alone.
  const Variable mask = op.outputs.size() == 1 ? reversal.cotangents[0].scalar_mask() : Variable();
  Values arguments = op.inputs;
  arguments.insert(arguments.end(), op.outputs.begin(), op.outputs.end());
  for (size_t i = 0; i < op.outputs.size(); ++i) {
    arguments.push_back(Access::value(reversal.cotangents[i].settled_or_zeros(sweep.variable(op.outputs[i]))));
  }
  const auto body = [&](const Variables& /*arguments*/) {
    Copier copier(sweep.graph());
    for (const Value* argument : op.blocks[1]->arguments) copier.map(argument, arguments[argument->index]);
    Variables results;
    for (Value* result : copier.inline_block(*op.blocks[1])) {
      results.push_back(checked_like(sweep.variable(result), sweep.variable(op.inputs[results.size()])));
    }
    return results;
  };
  const Variables gradients = call(sweep.program(), op.attributes.text("name") + "_gradient", body, {});
  Contributions contributions;
  for (size_t i = 0; i < op.inputs.size(); ++i) contributions.emplace_back(op.inputs[i], Cotangent{gradients[i], mask});
  return contributions;
}

}  // namespace

Contributions reverse_cond(const Reversal& reversal) {
  Sweep& sweep = reversal.sweep;
  const Values sources = reversal.active(reversal.op.captures);
  Exit exit(sweep, sources);
  const auto branch = [&, source = Site::current()](const Block* forward) {
    return [&, forward, source] {
      const Site site(source);
      const Values results = Copier(sweep.graph()).inline_block(*forward);
      return exit.results(sweep.through_this_block(results, reversal.cotangents, sources));
    };
  };
  const Op& op = reversal.op;
  return exit.contributions(cond(sweep.variable(op.inputs[0]), branch(op.blocks[0]), branch(op.blocks[1])));
}

Contributions reverse_call(const Reversal& reversal) {
  const Op& op = reversal.op;
  if (op.blocks.size() == 2) return reverse_custom(reversal);

  Sweep& sweep = reversal.sweep;
  const bool recompute = op.attributes.flag("recompute");
  Values outside = op.inputs;
  outside.insert(outside.end(), op.captures.begin(), op.captures.end());
  Values inside = op.blocks[0]->arguments;
  inside.insert(inside.end(), op.captures.begin(), op.captures.end());

  Exit exit(sweep, reversal.active(outside));
  const auto body = [&](const Variables& /*arguments*/) {
    Copier copier(sweep.graph());
    Values sources;
    for (size_t i = 0; i < outside.size(); ++i) {
      // A value that is passed twice needs two copies, each with its own gradient.
      const Variable given = sweep.variable(outside[i]);
      const bool hidden = recompute && is_float(given.dtype());
      Value* copy =
          Access::value(hidden ? emit(OpKind::kBarrier, {given}, {{"tag", op.output()->id}}) : identity(given));
      copier.map(inside[i], copy);
      if (reversal.activity.contains(outside[i])) sources.push_back(copy);
    }
    return exit.results(sweep.through_this_block(copier.inline_block(*op.blocks[0]), reversal.cotangents, sources));
  };
  return exit.contributions(
      call(sweep.program(), op.attributes.text("name") + "_gradient", body, {}, {.recompute = recompute}));
}

}  // namespace refluent::ir
