#include "nn/optimizer.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "graph/messages.h"
#include "nn/arguments.h"
#include "nn/clipping.h"
#include "nn/tables.h"
#include "ops/elementwise.h"
#include "ops/manipulation.h"
#include "ops/narrow.h"

namespace refluent::optim {
namespace {

using nn::internal::require;

Variable declare_state(const Program& program, const std::string& name, const Shape& shape, DType dtype) {
  Variable state = program.parameter(name, shape, {.dtype = dtype, .init = 0, .trainable = false});
  ir::parameter_of(state)->optimizer_state = true;
  return state;
}

void require_pairs(const std::vector<ParameterGradient>& pairs) {
  require(!pairs.empty(), "there are no gradients to apply.");
  std::unordered_set<const ir::Parameter*> seen;
  for (const auto& [parameter, gradient] : pairs) {
    require(parameter.valid() && gradient.valid(), "a pair lacks its parameter or its gradient.");
    const std::string name = parameter.name();
    require(parameter.is_parameter(), "'{}' is not a parameter. Each pair is (parameter, gradient).", name);
    require(is_float(parameter.dtype()), "'{}' is {}, and only floats can be trained.", name,
            to_string(parameter.dtype()));
    require(seen.insert(ir::parameter_of(parameter)).second, "'{}' is listed twice. Add its gradients together.", name);
    require(ir::compatible({ir::widened(parameter.dtype()), parameter.shape()},
                           {ir::widened(gradient.dtype()), gradient.shape()}),
            "'{}' is {}, but its gradient is {}.", name, nn::internal::type_name(parameter),
            nn::internal::type_name(gradient));
    const Program program = pairs.front().parameter.program();
    require(parameter.program() == program, "'{}' belongs to another program than the first parameter.", name);
    ir::read(program, gradient);
  }
}

}  // namespace

Variable Optimizer::Step::state(const std::string& slot) const {
  return declare_state(parameter.program(), prefix + slot, parameter.shape(), parameter.dtype());
}

Variable Optimizer::Step::count() const {
  const Variable steps = declare_state(parameter.program(), prefix + "step", {}, DType::kInt64);
  return astype(store(steps, steps + 1), DType::kFloat64);
}

Variable Optimizer::Step::factor(const Variable& scalar) const { return astype(scalar, parameter.dtype()); }

Variable Optimizer::Step::store(const Variable& slot, const Variable& value) {
  assign(slot, stop_gradient(value));
  return value;
}

Variable Optimizer::Step::in_used_rows(const Variable& next, const Variable& last) const {
  return used_rows.valid() ? where(used_rows, next, last) : next;
}

Optimizer::Optimizer(Settings settings) : settings_(std::move(settings)) {
  const ir::Site site(settings_.kind, settings_.lr.location);
  if (const auto rate = nn::internal::require_scalar("lr", settings_.lr)) require_range("lr", *rate);
  if (settings_.clip_norm && !(*settings_.clip_norm > 0)) {
    ir::fail("{}: clip_norm is {}, but must be positive.", settings_.kind, *settings_.clip_norm);
  }
}

void Optimizer::require_range(const char* option, double value, std::optional<double> limit) const {
  if (std::isfinite(value) && value >= 0 && (!limit || value < *limit)) return;
  ir::fail("{}: {} is {}, but must be at least 0 and {}.", settings_.kind, option, value,
           limit ? fmt::format("less than {}", *limit) : "finite");
}

void Optimizer::require_usable_rate(const Program& program) const {
  if (!settings_.lr.number) ir::read(program, settings_.lr.variable);
}

const std::string& Optimizer::name_in(const Program& program) {
  if (!settings_.name.empty()) return settings_.name;
  ir::Graph& graph = *ir::Access::graph(program);
  const auto is_taken = [&](const std::string& name) {
    return std::ranges::any_of(graph.parameters, [infix = "@" + name + "."](const ir::Parameter& parameter) {
      return parameter.optimizer_state && parameter.name().find(infix) != std::string::npos;
    });
  };
  const auto [entry, is_new] = default_names_.try_emplace(graph.identity);
  std::string& name = entry->second;
  // Another optimizer may have been given, by its user, the name that comes next.
  while (is_new && (name.empty() || is_taken(name))) {
    const int64_t number = ++graph.optimizer_counts[settings_.kind];
    name = number == 1 ? settings_.kind : fmt::format("{}_{}", settings_.kind, number);
  }
  return name;
}

std::vector<ParameterGradient> Optimizer::minimize(const Input& loss, const BackwardOptions& options) {
  const ir::Site site("minimize", loss.location);
  require_usable_rate(loss.program());
  std::vector<ParameterGradient> gradients = append_backward(loss, options);
  if (!gradients.empty()) apply_gradients(gradients);
  return gradients;
}

void Optimizer::apply_gradients(const std::vector<ParameterGradient>& gradients, Location location) {
  const ir::Site site("apply_gradients", location);
  require_pairs(gradients);
  const Program program = gradients.front().parameter.program();
  require_usable_rate(program);

  // Everything is read before anything is assigned: the rate, or a gradient, may itself be one of the parameters.
  const Operand& lr = settings_.lr;
  const Variable rate =
      lr.number ? ir::scalar(program, *lr.number, DType::kFloat64) : reshape(astype(lr.variable, DType::kFloat64), {});
  Variables values;
  for (const auto& [parameter, gradient] : gradients) {
    const Variable wide = at_least_float32(gradient);
    values.push_back(wide.shape() == parameter.shape() ? identity(wide) : reshape(wide, parameter.sizes()));
  }
  // Before clipping, whose factor a plan cannot know to be finite.
  Variables used_rows(values.size());
  if (settings_.lazy) {
    const auto tables = nn::internal::tables_of(*ir::Access::graph(program));
    for (size_t i = 0; i < values.size(); ++i) {
      if (tables.contains(ir::parameter_of(gradients[i].parameter)->initial))
        used_rows[i] = nn::internal::used_rows(values[i]);
    }
  }
  if (settings_.clip_norm) values = nn::clip_by_global_norm(values, *settings_.clip_norm);

  const std::string& name = name_in(program);
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Variable& parameter = gradients[i].parameter;
    const std::string prefix = fmt::format("{}@{}.", ir::parameter_of(parameter)->name(), name);
    if (!is_narrow(parameter.dtype())) {
      Step::store(parameter, update({parameter, values[i], rate, prefix, used_rows[i]}));
      continue;
    }
    // Updates add up in a float32 copy. Where that does not round to the parameter, the parameter has been set since.
    const Variable copy = declare_state(program, prefix + "float32", parameter.shape(), DType::kFloat32);
    const Variable before = where(astype(copy, parameter.dtype()) == parameter, copy, parameter);
    Step::store(parameter,
                astype(Step::store(copy, update({before, values[i], rate, prefix, used_rows[i]})), parameter.dtype()));
  }
}

}  // namespace refluent::optim
