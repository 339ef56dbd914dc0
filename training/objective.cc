#include "training/objective.h"

#include <fnmatch.h>

#include <unordered_set>

#include "graph/messages.h"
#include "inspect/lookup.h"
#include "nn/adam.h"
#include "nn/sgd.h"
#include "ops/elementwise.h"
#include "ops/narrow_products.h"
#include "program/builder.h"
#include "program/names.h"
#include "training/attached_loss.h"
#include "transforms/data_parallel.h"

namespace refluent::training {
namespace {

using ir::Access;
using ir::fail;
using ir::Value;

struct LossRequest {
  std::string kind;
  std::string output;
  std::string labels;
};

std::optional<LossRequest> parse_loss(const ir::Graph& graph, const std::optional<std::string>& text) {
  if (!text || graph.named.contains(*text) || text->find(':') == std::string::npos) return std::nullopt;
  const std::string kind = text->substr(0, text->find(':'));
  const std::string rest = text->substr(kind.size() + 1);
  // Exported models often have colons in their names, so the longest name that the program knows decides.
  size_t colon = rest.rfind(':');
  for (size_t at = rest.find(':'); at != std::string::npos; at = rest.find(':', at + 1)) {
    if (graph.named.contains(rest.substr(0, at))) colon = at;
  }
  if ((kind != "cross_entropy" && kind != "mse") || colon == std::string::npos || colon + 1 == rest.size()) {
    fail("--loss {}: give the name of a value, cross_entropy:OUTPUT:LABELS or mse:OUTPUT:TARGETS", *text);
  }
  return LossRequest{kind, rest.substr(0, colon), rest.substr(colon + 1)};
}

bool has_optimizer(const ir::Graph& graph) {
  const bool has_gradient =
      std::ranges::any_of(graph.ops, [](const ir::Op& op) { return op.kind == ir::OpKind::kGradient; });
  return std::ranges::any_of(graph.parameters, [&](const ir::Parameter& parameter) {
    return parameter.latest != parameter.initial &&
           (parameter.trainable || (parameter.optimizer_state && has_gradient));
  });
}

Variables choose_parameters(const Program& program, const std::vector<std::string>& patterns) {
  Variables chosen;
  std::vector<std::string> candidates;
  std::unordered_set<std::string> used;
  for (const Variable& parameter : program.parameters()) {
    if (!parameter.trainable() || !is_float(parameter.dtype())) continue;
    const std::string& name = candidates.emplace_back(parameter.name());
    bool matches = false;
    for (const std::string& pattern : patterns) {
      if (pattern != name && fnmatch(pattern.c_str(), name.c_str(), 0) != 0) continue;
      matches = true;
      used.insert(pattern);
    }
    if (matches) chosen.push_back(parameter);
  }
  for (const std::string& pattern : patterns) {
    if (used.contains(pattern)) continue;
    fail("--only {} matches no trainable parameter. They are {}.", pattern, ir::quoted_list(candidates, 32));
  }
  return chosen;
}

void minimize(const Variable& loss, const ObjectiveOptions& options, bool varies_rate) {
  const std::string kind = options.optimizer.value_or("adam");
  const double peak = options.lr.value_or(1e-3);
  const Operand lr =
      varies_rate ? Operand(loss.program().data(kRateFactor, {}, DType::kFloat64) * peak) : Operand(peak);
  BackwardOptions backward;
  if (!options.only.empty()) backward.parameters = choose_parameters(loss.program(), options.only);
  if (options.momentum && kind != "sgd") fail("--momentum is only for --optimizer sgd");
  if (options.lazy && kind == "sgd") fail("--lazy is only for --optimizer adam or adamw");
  const optim::AdamOptions adam{
      .lr = lr, .weight_decay = options.weight_decay, .clip_norm = options.clip_norm, .lazy = options.lazy};
  if (kind == "sgd") {
    optim::SGD({.lr = lr,
                .momentum = options.momentum.value_or(0),
                .weight_decay = options.weight_decay.value_or(0),
                .clip_norm = options.clip_norm})
        .minimize(loss, backward);
  } else if (kind == "adam") {
    optim::Adam(adam).minimize(loss, backward);
  } else {
    optim::AdamW(adam).minimize(loss, backward);
  }
}

void narrow_products(const Program& program, const std::string& type) {
  if (type == "float16") {
    fail(
        "--autocast float16 would turn gradients below 6e-8 into zeros, and a job does not scale its loss to prevent "
        "that. Use bfloat16, which has the range of float32.");
  }
  if (type != "bfloat16") fail("--autocast {}: the type must be bfloat16", type);
  ir::narrow_products(program, DType::kBFloat16);
}

// A trained model must bring its weights, but the optimizer's state has to start from zeros.
void initialize_only_new_parameters(ir::Graph& graph, const Scope& scope) {
  std::vector<std::string> missing;
  for (const ir::Parameter& parameter : graph.parameters) {
    const bool can_start =
        parameter.optimizer_state || (graph.initializes && parameter.initial_value != InitialValue());
    if (!can_start && !scope.contains(parameter.name())) missing.push_back(parameter.name());
  }
  if (!missing.empty()) fail("there are no weights for {}. Give them with --state FILE.", ir::quoted_list(missing));
  graph.initializes = true;
}

// The same value is reported once, and a name that is taken gets a number.
void report(Objective& objective, const std::string& name, Value* value) {
  if (std::ranges::count(objective.metrics, value, &Metric::value) > 0) return;
  std::string unique = name;
  for (int number = 2; std::ranges::count(objective.metrics, unique, &Metric::name) > 0; ++number) {
    unique = fmt::format("{}_{}", name, number);
  }
  objective.metrics.push_back({unique, value});
}

}  // namespace

std::optional<std::string> labels_of(const Program& program, const ObjectiveOptions& options) {
  const std::optional<LossRequest> request = parse_loss(*Access::graph(program), options.loss);
  return request ? std::optional(request->labels) : std::nullopt;
}

Objective make_objective(const Program& program, const Scope& scope, const Dataset& data,
                         const ObjectiveOptions& options, bool varies_rate) {
  ir::Graph& graph = *Access::graph(program);
  const std::optional<LossRequest> request = parse_loss(graph, options.loss);
  const bool trains = has_optimizer(graph);
  if (trains && (request || options.optimizer || options.lr || options.momentum || options.weight_decay ||
                 options.clip_norm || options.lazy || varies_rate || !options.only.empty())) {
    fail(
        "the program has an optimizer of its own, so it takes no other loss, --optimizer, --lr, --momentum, "
        "--weight-decay, --clip-norm, --lazy, --warmup, --schedule or --only. If its rate is an input, set that with "
        "--feed "
        "NAME=VALUE.");
  }
  if (!trains && !options.loss) {
    fail("the program has no optimizer. Say what to minimise: --loss NAME, or --loss cross_entropy:OUTPUT:LABELS.");
  }

  if (options.class_axis && (!request || request->kind == "mse")) fail("--class-axis is only for --loss cross_entropy");

  if (options.autocast) narrow_products(program, *options.autocast);

  Objective objective;
  AttachedLoss attached;
  if (request) {
    const ir::Site site("--loss " + request->kind, "", 0);
    const Variable output = Access::variable(program, inspect::find_outer_value(graph, request->output, "the output"));
    const std::optional<Layout> labels = data.find(request->labels);
    if (!labels || labels->shape.empty()) fail("--data has no array of rows named '{}'", request->labels);
    attached = request->kind == "mse" ? attach_mse(output, request->labels, *labels)
                                      : attach_cross_entropy(output, request->labels, *labels, options.class_axis);
    report(objective, "loss", objective.attached = Access::value(attached.loss));
  } else if (options.loss) {
    report(objective, *options.loss, inspect::find_outer_value(graph, *options.loss, "the loss"));
  }
  if (!trains) {
    const ir::Site site("--optimizer", "", 0);
    minimize(Access::variable(program, objective.metrics[0].value), options, varies_rate);
  }
  initialize_only_new_parameters(graph, scope);

  objective.gradients = transforms::applied_gradients(graph);
  for (const Value* gradient : objective.gradients) {
    for (Value* loss : std::span(gradient->op->inputs).subspan(1)) {
      if (loss->block != graph.root() || std::ranges::count(objective.losses, loss) > 0) continue;
      objective.losses.push_back(loss);
      report(objective, loss->names.empty() ? "loss" : loss->names[0], loss);
    }
  }
  if (attached.accuracy.valid()) report(objective, "accuracy", Access::value(attached.accuracy));
  for (const std::string& name : options.fetches) {
    if (name == "loss" && !graph.named.contains(name) && !objective.losses.empty()) continue;
    if (name == "accuracy" && !graph.named.contains(name) && attached.accuracy.valid()) continue;
    Value* value = inspect::find_outer_value(graph, name, "a value to report");
    if (std::ranges::count(objective.metrics, value, &Metric::value) > 0) continue;
    if (!value->type.is_static() || element_count(value->type.shape) != 1) {
      fail("--fetch {}: it is {}, and a job reports single numbers. Take its mean or its norm in the program.", name,
           to_string(value->type));
    }
    report(objective, name, value);
  }
  return objective;
}

}  // namespace refluent::training
