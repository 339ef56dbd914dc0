#include "backward/backward.h"

#include <fmt/ranges.h>

#include "backward/diagnosis.h"
#include "backward/linearity.h"
#include "backward/rules.h"
#include "backward/sweep.h"
#include "control_flow/block_builder.h"
#include "graph/messages.h"
#include "graph/op_table.h"
#include "ops/elementwise.h"

namespace refluent {
namespace {

using ir::Access;
using ir::Value;
using ir::Values;
using ir::Verdict;

[[noreturn]] void refuse_gradient(const std::string& reason) { throw GradientError(reason, ir::Site::current()); }

Values read_targets(const Variables& targets) {
  if (targets.empty()) refuse_gradient("the list of targets is empty");
  Values values;
  for (const Variable& target : targets) values.push_back(ir::read(targets[0].program(), target));
  return values;
}

// A parameter stands for its first version, which the gradients of all later ones flow into.
Values read_inputs(const Program& program, const Variables& inputs, std::string_view what) {
  if (inputs.empty()) refuse_gradient(fmt::format("the list of {} is empty", what));
  Values values;
  for (const Variable& input : inputs) {
    values.push_back(ir::read(program, Access::variable(input.program(), Access::value(input))));
  }
  return values;
}

void require_gradients(const ir::Diagnosis& diagnosis, const Values& inputs, bool allow_unused) {
  for (const Value* input : inputs) {
    const Verdict verdict = diagnosis.verdict(input);
    const bool unused = verdict == Verdict::kCut || verdict == Verdict::kStopped || verdict == Verdict::kUnconnected;
    if (verdict != Verdict::kExists && !(unused && allow_unused)) throw GradientError(diagnosis.message(input));
  }
}

// Checked before anything is built, so that a refusal leaves the program unchanged.
void require_weights(const Program& program, const Values& values, const Variables& weights, std::string_view what) {
  if (weights.size() != values.size()) {
    refuse_gradient(fmt::format("it needs {} {}, but was given {}", values.size(), what, weights.size()));
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (!weights[i].valid()) continue;
    const Shape& from = ir::read(program, weights[i])->type.shape;
    const Shape& to = values[i]->type.shape;
    const auto fits = [](int64_t a, int64_t b) { return a == 1 || a == b || a == kUnknown || b == kUnknown; };
    if (from.size() > to.size() || !std::equal(from.rbegin(), from.rend(), to.rbegin(), fits)) {
      refuse_gradient(fmt::format("{} has the shape {}, which its entry in the {}, of shape {}, does not broadcast to",
                                  describe(values[i]), to_string(to), what, to_string(from)));
    }
  }
}

// The gradients of `inputs`. Those of `others` are built too, for the observer.
Variables differentiate(const Program& program, const Values& targets, const Variables& weights, const Values& inputs,
                        const Values& others = {}, ir::Sweep::Observer observer = nullptr) {
  ir::Cotangents seeds(targets.size());
  Variables marked = {{}};
  for (size_t i = 0; i < targets.size(); ++i) {
    const Variable target = marked.emplace_back(Access::variable(program, targets[i]));
    if (!is_float(target.dtype())) continue;
    const bool weighted = !weights.empty() && weights[i].valid();
    seeds[i].value = program.full(target.sizes(), weighted ? Operand(weights[i]) : Operand(1), target.dtype());
  }
  Values sources = inputs;
  sources.insert(sources.end(), others.begin(), others.end());
  const ir::Cotangents found = ir::Sweep(program, std::move(observer)).through_open_blocks(targets, seeds, sources);

  Variables gradients;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Variable input = Access::variable(program, inputs[i]);
    marked[0] = found[i].settled_or_zeros(input);
    if (marked[0].shape() != input.shape()) marked[0] = ir::reshape_to(marked[0], input.sizes());
    gradients.push_back(ir::emit(ir::OpKind::kGradient, marked));
  }
  return gradients;
}

Values floats_in_open_blocks(const ir::Graph& graph) {
  Values floats;
  for (const ir::OpenBlock& open : graph.open) {
    for (const ir::Op* op : open.block->ops) {
      std::ranges::copy_if(op->outputs, std::back_inserter(floats),
                           [](const Value* value) { return is_float(value->type.dtype); });
    }
  }
  return floats;
}

// An input, a parameter, or a float that is made from integers or after a cut, as an image from its pixels is.
bool begins_paths(const Value* value) {
  const ir::Op& op = *value->op;
  if (op.kind == ir::OpKind::kData || op.kind == ir::OpKind::kParameter) return true;
  if (!op.blocks.empty() || op.operands().empty() || op.source->forward) return false;
  bool begins = false;
  ir::for_each_source(value, [&](const Value* source, ir::Edge edge, const ir::Op& /*op*/) {
    begins |=
        (edge == ir::Edge::kDiscrete || edge == ir::Edge::kStopped) && std::ranges::count(op.operands(), source) > 0;
  });
  return begins;
}

// The trainable parameters that have a gradient. It refuses, or warns of, each that would silently never train.
Values parameters_to_train(const ir::Graph& graph, const ir::Diagnosis& diagnosis, const Value* loss) {
  Values chosen;
  Values refused;
  std::vector<std::string> unconnected;
  std::vector<std::string> skipped;
  for (const ir::Parameter& parameter : graph.parameters) {
    if (!parameter.trainable || !is_float(parameter.initial->type.dtype)) continue;
    const Verdict verdict = diagnosis.verdict(parameter.initial);
    if (verdict == Verdict::kExists) {
      chosen.push_back(parameter.initial);
      continue;
    }
    if (verdict != Verdict::kStopped && verdict != Verdict::kUnconnected) {
      refused.push_back(parameter.initial);
      continue;
    }
    if (verdict == Verdict::kUnconnected) unconnected.push_back(parameter.name());
    skipped.push_back(diagnosis.message(parameter.initial));
  }
  if (!refused.empty()) {
    const std::string others =
        fmt::format("\n  {} parameters in all are refused. `explain` lists them.", refused.size());
    throw GradientError(diagnosis.message(refused[0]) + (refused.size() > 1 ? others : ""));
  }
  if (chosen.empty()) {
    constexpr size_t kShown = 8;
    skipped.resize(std::min(skipped.size(), kShown));
    if (skipped.empty()) skipped.emplace_back("The program has no trainable float parameter.");
    refuse_gradient(fmt::format("there is nothing to train.\n{}", fmt::join(skipped, "\n")));
  }
  if (!unconnected.empty()) {
    ir::warn(
        fmt::format("{}: {} does not depend on {}, which will not train. List the parameters to train, or set "
                    "trainable to false, if that is meant.",
                    describe(*ir::Site::current()), describe(loss), ir::quoted_list(unconnected, unconnected.size())));
  }
  return chosen;
}

}  // namespace

Variables gradients(const Variables& targets, const Variables& inputs, const GradientOptions& options,
                    Location location) {
  const ir::Site site("gradients", location);
  const Values of = read_targets(targets);
  const Program program = targets[0].program();
  const Values with_respect_to = read_inputs(program, inputs, "inputs");
  if (!options.target_gradients.empty()) require_weights(program, of, options.target_gradients, "target gradients");
  require_gradients({*Access::graph(program), of}, with_respect_to, options.allow_unused);
  return differentiate(program, of, options.target_gradients, with_respect_to);
}

std::vector<ParameterGradient> append_backward(const Input& loss, const BackwardOptions& options) {
  const ir::Site site("append_backward", loss.location);
  const Program program = loss.program();
  ir::Graph& graph = *Access::graph(program);
  const Values targets = read_targets({loss});
  const ir::Diagnosis diagnosis(graph, targets);
  const Values chosen = options.parameters ? read_inputs(program, *options.parameters, "parameters")
                                           : parameters_to_train(graph, diagnosis, targets[0]);
  std::unordered_set<const Value*> is_chosen;
  for (Value* value : chosen) {
    if (!graph.parameter_places.contains(value)) {
      refuse_gradient(describe(value) + " is not a parameter. Use `gradients` for other values.");
    }
    if (!is_chosen.insert(value).second) refuse_gradient(describe(value) + " is listed twice");
  }
  require_gradients(diagnosis, chosen, false);

  const Values floats = floats_in_open_blocks(graph);
  Values others;
  std::ranges::copy_if(floats, std::back_inserter(others), begins_paths);
  const int pass = graph.backward_passes + 1;
  const auto incomplete = diagnosis.paths().incomplete();
  std::vector<ir::NamedGradient> named;
  std::unordered_set<const Value*> observed;
  const auto observer = [&](Value* value, const Variable& gradient) {
    Value* of = value->repeats != nullptr ? value->repeats : value;
    observed.insert(of);
    if (incomplete.contains(of) || is_chosen.contains(of)) return;
    // One that comes from outside a block needs a copy inside, which exists only when, and as often as, the block runs.
    const bool is_local = Access::value(gradient)->block == graph.open.back().block;
    named.push_back({pass, of, Access::value(is_local ? gradient : identity(gradient))});
  };
  const Variables found = differentiate(program, targets, {}, chosen, others, observer);
  for (Value* value : floats) {
    const bool is_true_zero = !observed.contains(value) && diagnosis.paths().has(value, ir::Path::kThroughGradient);
    if (is_true_zero && !diagnosis.paths().has(value, ir::Path::kSmooth) && constant_of(value) == nullptr)
      observer(value, ir::zeros_like(Access::variable(program, value)));
  }

  std::vector<ParameterGradient> pairs;
  for (size_t i = 0; i < chosen.size(); ++i) {
    named.push_back({pass, chosen[i], Access::value(found[i])});
    pairs.push_back({Access::handle(program, chosen[i]), found[i]});
  }
  graph.backward_passes = pass;
  graph.gradients.insert(graph.gradients.end(), named.begin(), named.end());
  return pairs;
}

Variables jvp(const Variables& targets, const Variables& inputs, const Variables& tangents, Location location) {
  const ir::Site site("jvp", location);
  const Values of = read_targets(targets);
  const Program program = targets[0].program();
  const Values with_respect_to = read_inputs(program, inputs, "inputs");
  require_weights(program, with_respect_to, tangents, "tangents");
  const ir::Diagnosis diagnosis(*Access::graph(program), of);
  require_gradients(diagnosis, with_respect_to, false);
  if (const ir::Op* op = ir::find_nonlinear_gradient(*Access::graph(program), diagnosis.paths(), with_respect_to)) {
    refuse_gradient(
        fmt::format("a custom gradient on the way has no forward form, because {} is not linear in the gradients "
                    "of its outputs. Use `gradients` or `jacobian`.",
                    describe(*op->source)));
  }
  for (const Value* target : of) {
    if (!is_float(target->type.dtype)) refuse_gradient(describe(target) + " is not a float, so it has no derivative");
  }

  // A gradient is linear in the targets' weights, and differentiating it by them transposes it.
  Variables weights;
  for (Value* target : of) weights.push_back(ir::zeros_like(Access::variable(program, target)));
  const Values pulled_back = read_targets(differentiate(program, of, weights, with_respect_to));
  return differentiate(program, pulled_back, tangents, read_targets(weights));
}

Variable jacobian(const Input& y, const Input& x) {
  const ir::Site site("jacobian", y.location);
  const Program program = y.program();
  const Values targets = read_targets({y});
  const Values inputs = read_inputs(program, {x}, "inputs");
  require_gradients({*Access::graph(program), targets}, inputs, false);

  Sizes sizes = y.sizes();
  Size rows = 1;
  for (const Size& size : sizes) rows = rows * size;
  const Variable places = ir::reshape_to(ir::emit(program, ir::OpKind::kIota, {}, {}, {rows}), sizes);
  ir::LoopBuilder loop(program);
  // Selecting with `where` keeps one element's infinite slope out of the other rows.
  const Variable selected = where(places == loop.index(), Access::variable(program, targets[0]), 0);
  loop.output(differentiate(program, read_targets({selected}), {}, inputs)[0]);
  const Variable stacked = loop.finish(ir::OpKind::kScan, rows, {}).outputs[0];
  for (const Size& size : x.sizes()) sizes.push_back(size);
  return ir::reshape_to(stacked, sizes);
}

Variable hessian(const Input& y, const Input& x) {
  const ir::Site site("hessian", y.location);
  return jacobian(y.rank() == 0 ? gradients({y}, {x})[0] : jacobian(y, x), x);
}

}  // namespace refluent
