// The gradients of cond and call. Each repeats its forward block and sweeps the copy, so that it needs nothing from the
// forward op but ordinary operands. The planner merges the repetition with the original where it can.
#include "backward/sweep.h"
#include "control_flow/call.h"
#include "graph/copier.h"
#include "ops/elementwise.h"

namespace refluent::ir {
namespace {

// Carries cotangents out of both branches, each as a value, a scalar mask and perhaps a mask of elements. Which masks
// matter is known only once both are built, and the planner drops the others.
class BranchExit {
 public:
  BranchExit(const Sweep& sweep, const Origins& sources) : sweep_(sweep) {
    for (const Origin& source : sources) leaving_.push_back({source.value, source.hazard != Hazard::kNone});
  }

  Variables results(const Cotangents& cotangents) {
    Variables results;
    for (size_t i = 0; i < leaving_.size(); ++i) {
      const Cotangent& cotangent = cotangents[i];
      Leaving& leaving = leaving_[i];
      leaving.present |= cotangent.present();
      leaving.uncertain |= !cotangent.present() || cotangent.scalar_mask().valid();
      leaving.masks_elements |= cotangent.masks_elements();
      const Variable source = sweep_.variable(leaving.source);
      results.insert(results.end(), {cotangent.settled_or_zeros(source), cotangent.presence(sweep_.program())});
      if (leaving.needs_mask) results.push_back(cotangent.whole_mask(source));
    }
    return results;
  }

  Contributions contributions(const Variables& outputs) const {
    Contributions contributions;
    auto output = outputs.begin();
    for (const Leaving& leaving : leaving_) {
      if (leaving.present) {
        const Variable elements = leaving.needs_mask && leaving.masks_elements ? output[2] : Variable();
        contributions.emplace_back(leaving.source,
                                   already_masked(output[0], leaving.uncertain ? output[1] : Variable(), elements));
      }
      output += leaving.needs_mask ? 3 : 2;
    }
    return contributions;
  }

 private:
  struct Leaving {
    Value* source;
    bool needs_mask;
    bool present = false;
    bool uncertain = false;
    bool masks_elements = false;
  };

  const Sweep& sweep_;
  std::vector<Leaving> leaving_;
};

}  // namespace

Contributions gradient_call(const Sweep& sweep, const std::string& name, const Origins& sources,
                            const std::function<Cotangents()>& body, bool recompute) {
  Contributions contributions;
  std::vector<Variable*> leaving;  // Each is replaced by the call's output for it.
  const auto with_masks = [&](const Variables& /*arguments*/) {
    const Cotangents cotangents = body();
    contributions.reserve(sources.size());
    for (size_t i = 0; i < sources.size(); ++i) {
      const Cotangent& inside = cotangents[i];
      if (!inside.present()) continue;
      const Cotangent settled = sources[i].hazard == Hazard::kNone
                                    ? already_masked(inside.settled(), inside.scalar_mask())
                                    : inside.with_value(inside.settled(), true);
      Cotangent& outside = contributions.emplace_back(sources[i].value, settled).second;
      if (!outside.masks_elements()) outside.arrived = {};
      leaving.insert(leaving.end(), {&outside.value, &outside.mask, &outside.arrived});
      if (outside.rows) leaving.push_back(&outside.rows->mask);
    }
    std::erase_if(leaving, [](const Variable* variable) { return !variable->valid(); });
    Variables results;
    for (const Variable* variable : leaving) results.push_back(*variable);
    if (results.empty()) results.push_back(Cotangent().presence(sweep.program()));  // An op needs a result.
    return results;
  };
  const Variables outputs = call(sweep.program(), name, with_masks, {}, {.recompute = recompute});
  for (size_t i = 0; i < leaving.size(); ++i) *leaving[i] = outputs[i];
  return contributions;
}

Contributions reverse_cond(const Reversal& reversal) {
  Sweep& sweep = reversal.sweep;
  const Origins sources = reversal.active(reversal.op.captures);
  BranchExit exit(sweep, sources);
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
  Sweep& sweep = reversal.sweep;
  const bool recompute = op.attributes.flag("recompute");
  Values outside = op.inputs;
  outside.insert(outside.end(), op.captures.begin(), op.captures.end());
  Values inside = op.blocks[0]->arguments;
  inside.insert(inside.end(), op.captures.begin(), op.captures.end());

  const auto body = [&] {
    Copier copier(sweep.graph());
    Origins sources;
    for (size_t i = 0; i < outside.size(); ++i) {
      // A value that is passed twice needs two copies, each with its own gradient.
      const Variable given = sweep.variable(outside[i]);
      const bool hidden = recompute && is_float(given.dtype());
      Value* copy =
          Access::value(hidden ? emit(OpKind::kBarrier, {given}, {{"tag", op.output()->id}}) : identity(given));
      copier.map(inside[i], copy);
      if (reversal.activity.contains(outside[i])) sources.push_back({copy, reversal.activity.hazard(outside[i])});
    }
    return sweep.through_this_block(copier.inline_block(*op.blocks[0]), reversal.cotangents, sources);
  };
  return gradient_call(sweep, op.attributes.text("name") + "_gradient", reversal.active(outside), body, recompute);
}

}  // namespace refluent::ir
