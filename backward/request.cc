#include "backward/request.h"

#include <algorithm>

#include "backward/diagnosis.h"
#include "backward/horizon.h"
#include "graph/messages.h"
#include "ops/support.h"

namespace refluent::ir {

void refuse_gradient(const std::string& reason) { throw GradientError(reason, Site::current()); }

Values read_targets(const Variables& targets) {
  if (targets.empty()) refuse_gradient("the list of targets is empty");
  Values values;
  for (const Variable& target : targets) values.push_back(read(targets[0].program(), target));
  return values;
}

Values read_inputs(const Program& program, const Variables& inputs, std::string_view what) {
  if (inputs.empty()) refuse_gradient(fmt::format("the list of {} is empty", what));
  Values values;
  for (const Variable& input : inputs) {
    values.push_back(read(program, Access::variable(input.program(), Access::value(input))));
  }
  return values;
}

void require_gradients(const Graph& graph, const Values& targets, const Values& inputs, bool allow_unused) {
  Horizon horizon(graph, inputs);
  const Paths paths(targets, [&](const Value* value) { return horizon.hides(value); });
  for (const Value* input : inputs) {
    const Verdict verdict = verdict_of(paths, input);
    const bool unused = verdict == Verdict::kCut || verdict == Verdict::kStopped || verdict == Verdict::kUnconnected;
    // The message may name values beyond the horizon, so it takes a whole walk.
    if (verdict != Verdict::kExists && !(unused && allow_unused)) {
      throw GradientError(Diagnosis(graph, targets).message(input));
    }
  }
}

void require_floats(const Values& targets) {
  for (const Value* target : targets) {
    if (!is_float(target->type.dtype)) refuse_gradient(describe(target) + " is not a float, so it has no derivative");
  }
}

void require_weights(const Program& program, const Values& values, const Variables& weights, std::string_view what) {
  if (weights.size() != values.size()) {
    refuse_gradient(fmt::format("it needs {} {}, but was given {}", values.size(), what, weights.size()));
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (!weights[i].valid()) continue;
    const Shape& from = read(program, weights[i])->type.shape;
    const Shape& to = values[i]->type.shape;
    const auto fits = [](int64_t a, int64_t b) { return a == 1 || a == b || a == kUnknown || b == kUnknown; };
    if (from.size() > to.size() || !std::equal(from.rbegin(), from.rend(), to.rbegin(), fits)) {
      refuse_gradient(fmt::format("{} has the shape {}, which its entry in the {}, of shape {}, does not broadcast to",
                                  describe(values[i]), refluent::to_string(to), what, refluent::to_string(from)));
    }
  }
}

Variables differentiate(const Program& program, const Values& targets, const Variables& weights, const Values& inputs,
                        Sweep::Options options, const Values& others) {
  Cotangents seeds(targets.size());
  Variables marked = {{}};
  for (size_t i = 0; i < targets.size(); ++i) {
    const Variable target = marked.emplace_back(Access::variable(program, targets[i]));
    if (!is_float(target.dtype())) continue;
    const bool weighted = !weights.empty() && weights[i].valid();
    seeds[i].value = program.full(target.sizes(), weighted ? Operand(weights[i]) : Operand(1), target.dtype());
  }
  Values sources = inputs;
  sources.insert(sources.end(), others.begin(), others.end());
  options.spent = SpentRules(targets);
  const Cotangents found = Sweep(program, std::move(options)).through_open_blocks(targets, seeds, sources);

  Variables gradients;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Variable input = Access::variable(program, inputs[i]);
    marked[0] = found[i].settled_or_zeros(input);
    if (marked[0].shape() != input.shape()) marked[0] = reshaped(marked[0], input.sizes());
    gradients.push_back(emit(OpKind::kGradient, marked));
  }
  return gradients;
}

}  // namespace refluent::ir
