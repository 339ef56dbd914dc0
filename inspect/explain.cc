#include "inspect/explain.h"

#include <cmath>

#include "backward/backward.h"
#include "backward/diagnosis.h"
#include "graph/messages.h"
#include "inspect/lookup.h"
#include "inspect/text.h"
#include "inspect/zero_search.h"
#include "program/builder.h"
#include "program/names.h"

namespace refluent {
namespace {

using ir::Access;
using ir::Value;

// Scaled, so that a tiny gradient is not taken for zero, nor a huge one for infinity.
double norm_of(const Array& array) {
  const Array numbers = array.astype(DType::kFloat64);
  double largest = 0;
  for (const double number : numbers.values<double>()) {
    if (std::isnan(number)) return NAN;
    largest = std::max(largest, std::abs(number));
  }
  if (largest == 0 || std::isinf(largest)) return largest;
  double total = 0;
  for (const double number : numbers.values<double>()) total += (number / largest) * (number / largest);
  return largest * std::sqrt(total);
}

bool is_updated(const ir::Parameter& parameter) { return parameter.latest != parameter.initial; }

// What keeps a parameter that has a gradient from moving.
std::string obstacle(const ir::Parameter& parameter, bool program_trains) {
  if (is_updated(parameter)) return "";
  if (!parameter.trainable) return "it is frozen";
  return program_trains ? "nothing updates it" : "";
}

void add_reason(ParameterReport& report, const std::string& reason) {
  report.reason = report.reason.empty() ? reason : reason + "; " + report.reason;
}

// Adds a backward pass of its own to `copy`, and runs it.
void measure(const Program& copy, Value* loss, const std::vector<ParameterReport*>& reports,
             const ExplainOptions& options) {
  ir::Graph& graph = *Access::graph(copy);
  // Every value then has a gradient of its own, even one that an earlier pass recomputes.
  graph.gradients.clear();
  for (Value& value : graph.values) value.repeats = nullptr;
  Variables parameters;
  for (const ParameterReport* report : reports) {
    parameters.push_back(Access::variable(copy, ir::find_declared(graph, report->name)));
  }
  std::vector<const Value*> gradients;
  for (const ParameterGradient& pair : append_backward(Access::variable(copy, loss), {.parameters = parameters})) {
    gradients.push_back(Access::value(pair.gradient));
  }
  // A fetched parameter should be what the loss read, and not what the run would store.
  for (ir::Parameter& parameter : graph.parameters) parameter.latest = parameter.initial;

  const Executor executor(options.executor);
  const inspect::Evaluate evaluate = [&](const std::vector<const Value*>& values) {
    std::vector<Fetch> fetches;
    for (const Value* value : values) fetches.emplace_back(Access::variable(copy, &graph.values[value->id]));
    return executor.run(copy, *options.feed, fetches, options.scope, {.commit = false, .poll = options.poll});
  };
  const std::vector<Fetched> fetched = evaluate(gradients);
  ir::Values zeroed;
  std::vector<ParameterReport*> unexplained;
  for (size_t i = 0; i < reports.size(); ++i) {
    reports[i]->norm = norm_of(fetched[i]);
    if (std::isnan(*reports[i]->norm)) add_reason(*reports[i], "it holds a NaN, whose origin check_numerics finds");
    if (reports[i]->norm != 0 || fetched[i].size() == 0) continue;
    zeroed.push_back(Access::value(parameters[i]));
    unexplained.push_back(reports[i]);
  }
  if (zeroed.empty()) return;
  const std::vector<std::string> reasons = inspect::explain_zeros(graph, loss, zeroed, evaluate);
  for (size_t i = 0; i < reasons.size(); ++i) add_reason(*unexplained[i], reasons[i]);
}

}  // namespace

Explanation explain(const Program& program, const Fetch& loss, const ExplainOptions& options) {
  const Program copy = program.clone();
  ir::Graph& graph = *Access::graph(copy);
  Value* target = inspect::find_outer_value(graph, loss, "the loss");
  const ir::Diagnosis diagnosis(graph, {target});
  const bool trains = std::ranges::any_of(
      graph.parameters, [](const ir::Parameter& parameter) { return parameter.trainable && is_updated(parameter); });

  Explanation explanation;
  for (const ir::Parameter& parameter : graph.parameters) {
    if (parameter.optimizer_state) continue;
    const Value* value = parameter.initial;
    const bool reached = diagnosis.verdict(value) == ir::Verdict::kExists;
    explanation.parameters.push_back({.name = parameter.name(),
                                      .dtype = value->type.dtype,
                                      .shape = value->type.shape,
                                      .reached = reached,
                                      .reason = reached ? obstacle(parameter, trains) : diagnosis.reason(value)});
  }
  std::vector<ParameterReport*> reached;
  for (ParameterReport& report : explanation.parameters) {
    if (report.reached) reached.push_back(&report);
  }
  if (options.feed && !reached.empty()) measure(copy, target, reached, options);
  return explanation;
}

std::string to_string(const Explanation& explanation) {
  if (explanation.parameters.empty()) return "The program has no parameters.\n";
  std::vector<inspect::Row> rows = {{"parameter", "type", "reached", "gradient norm", "reason"}};
  bool measured = false;
  for (const ParameterReport& report : explanation.parameters) {
    measured |= report.norm.has_value();
    rows.push_back({report.name, to_string(ir::Type{report.dtype, report.shape}), report.reached ? "yes" : "no",
                    report.norm ? fmt::format("{:.4g}", *report.norm) : "-", report.reason});
  }
  if (measured) return inspect::tabulate(std::move(rows), "<<<><");
  for (inspect::Row& row : rows) row.erase(row.begin() + 3);
  return inspect::tabulate(std::move(rows), "<<<<");
}

}  // namespace refluent
