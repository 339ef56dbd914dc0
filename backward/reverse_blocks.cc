// The gradients of cond and call. Each repeats its forward block and sweeps the copy, so that it needs nothing from the
// forward op but ordinary operands. The planner merges the repetition with the original where it can.
#include "backward/sweep.h"
#include "control_flow/call.h"
#include "control_flow/copier.h"
#include "ops/elementwise.h"

namespace refluent::ir {
namespace {

// Carries cotangents out of one or more blocks: each as a value, and a scalar that says whether any of it arrived.
class Exit {
 public:
  Exit(const Sweep& sweep, Values sources)
      : sweep_(sweep), sources_(std::move(sources)), present_(sources_.size()), uncertain_(sources_.size()) {}

  Variables results(const Cotangents& cotangents) {
    Variables results;
    for (size_t i = 0; i < sources_.size(); ++i) {
      const Cotangent& cotangent = cotangents[i];
      present_[i] = present_[i] || cotangent.present();
      uncertain_[i] = uncertain_[i] || !cotangent.present() || cotangent.scalar_mask().valid();
      results.push_back(cotangent.settled_or_zeros(sweep_.variable(sources_[i])));
      results.push_back(cotangent.presence(sweep_.program()));
    }
    return results;
  }

  Contributions contributions(const Variables& outputs) const {
    Contributions contributions;
    for (size_t i = 0; i < sources_.size(); ++i) {
      if (!present_[i]) continue;
      contributions.emplace_back(sources_[i],
                                 Cotangent{outputs[2 * i], uncertain_[i] ? outputs[(2 * i) + 1] : Variable(), true});
    }
    return contributions;
  }

 private:
  const Sweep& sweep_;
  Values sources_;
  std::vector<bool> present_;
  std::vector<bool> uncertain_;
};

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
      // Sizes that were unknown when the block was built are checked when they are known.
      const Variable argument = sweep.variable(op.inputs[results.size()]);
      const bool is_checked = result->type.is_static() && Access::value(argument)->type.is_static();
      results.push_back(is_checked
                            ? sweep.variable(result)
                            : emit(sweep.program(), OpKind::kReshape, {sweep.variable(result)}, {}, argument.sizes()));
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
