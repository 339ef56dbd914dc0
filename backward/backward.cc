#include "backward/backward.h"

#include <fmt/ranges.h>

#include "backward/diagnosis.h"
#include "backward/request.h"
#include "graph/messages.h"
#include "graph/op_table.h"
#include "ops/creation.h"
#include "ops/elementwise.h"

namespace refluent {
namespace {

using ir::Access;
using ir::differentiate;
using ir::read_inputs;
using ir::read_targets;
using ir::refuse_gradient;
using ir::require_gradients;
using ir::Value;
using ir::Values;
using ir::Verdict;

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
  const Values with_respect_to = read_inputs(program, inputs);
  if (!options.target_gradients.empty()) ir::require_weights(program, of, options.target_gradients, "target gradients");
  require_gradients(*Access::graph(program), of, with_respect_to, options.allow_unused);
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
  if (options.parameters) require_gradients(graph, targets, chosen);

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
  const Variables found = differentiate(program, targets, {}, chosen, {.observer = observer}, others);
  for (Value* value : floats) {
    const bool is_true_zero = !observed.contains(value) && diagnosis.paths().has(value, ir::Path::kThroughGradient);
    if (is_true_zero && !diagnosis.paths().has(value, ir::Path::kSmooth) && ir::constant_of(value) == nullptr)
      observer(value, zeros_like(Access::variable(program, value)));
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

}  // namespace refluent
