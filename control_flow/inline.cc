// Applies one program inside another, by copying the ops that are needed.
#include <unordered_set>

#include "base/random.h"
#include "control_flow/inline.h"
#include "graph/copier.h"
#include "graph/messages.h"
#include "ops/support.h"
#include "program/weak_types.h"

namespace refluent {
namespace {

using ir::Access;
using ir::OpKind;
using ir::refuse;

ir::Value* root_value(const Program& model, const ValueOrName& wanted) {
  const auto* name = std::get_if<std::string>(&wanted);
  ir::Value* value = Access::value(name != nullptr ? model.var(*name) : std::get<Variable>(wanted));
  if (value->block != Access::graph(model)->root()) {
    refuse(describe(value) + " belongs to another program than the model, or to one of its branches or loops");
  }
  return value;
}

/// `given`, with every size that the model knows of the value that it replaces: the model's ops rely on those.
Variable fitted(const Variable& given, const ir::Value* replaced) {
  const std::string message = fmt::format("the model's {} is {}, but it is given {}", describe(replaced),
                                          to_string(replaced->type), to_string(Access::value(given)->type));
  if (!compatible(Access::value(given)->type, replaced->type)) refuse(message);
  Variable checked = given;
  Sizes sizes = given.sizes();
  for (int axis = 0; axis < given.rank(); ++axis) {
    const int64_t size = replaced->type.shape[axis];
    if (size == kUnknown || sizes[axis].known()) continue;
    checked = ops::require_equal(checked, std::exchange(sizes[axis], size), size, message);
  }
  return checked.is(given) ? given : ops::reshaped(checked, sizes);
}

/// The root's ops that `results` need, in order, not counting those behind the replaced values.
std::vector<ir::Op*> needed_ops(const ir::Graph& graph, const ir::Values& results,
                                const std::map<const ir::Value*, Variable>& replaced) {
  std::unordered_set<const ir::Value*> needed(results.begin(), results.end());
  const auto is_computed = [&](const ir::Value* value) { return needed.contains(value) && !replaced.contains(value); };
  std::vector<ir::Op*> ops;
  for (auto op = graph.root()->ops.rbegin(); op != graph.root()->ops.rend(); ++op) {
    if (std::ranges::none_of((*op)->outputs, is_computed)) continue;
    if ((*op)->kind == OpKind::kData)
      refuse(fmt::format("it needs a value for the model's input {}", describe((*op)->output())));
    needed.insert((*op)->inputs.begin(), (*op)->inputs.end());
    needed.insert((*op)->captures.begin(), (*op)->captures.end());
    ops.push_back(*op);
  }
  std::ranges::reverse(ops);
  return ops;
}

// Rules that hold once go by numbers, which two copies of a model must not share.
void renumber_rules(ir::Op& op, int64_t copy) {
  for (const std::string name : {"once", "spends"}) {
    if (op.attributes.has(name)) op.attributes.set(name, ir::fold_key(op.attributes.integer(name), copy));
  }
  for (const ir::Block* block : op.blocks) {
    for (ir::Op* inner : block->ops) renumber_rules(*inner, copy);
  }
}

Variable share_parameter(const Program& program, const ir::Graph& model, const ir::Value* value) {
  const ir::Parameter& original = model.parameters[model.parameter_places.at(value)];
  const size_t before = Access::graph(program)->parameters.size();
  Variable parameter = program.parameter(original.name(), value->type.shape,
                                         {.dtype = value->type.dtype, .trainable = original.trainable});
  if (Access::graph(program)->parameters.size() > before) {
    // A trained weight that the scope lacks must be an error, and never start again at random.
    ir::parameter_of(parameter)->initial_value = model.initializes ? original.initial_value : InitialValue();
  }
  return parameter;
}

}  // namespace

Variables inline_program(const Program& model, const std::map<std::string, Variable>& inputs,
                         const std::optional<std::vector<ValueOrName>>& outputs, Location location) {
  const ir::Site site("inline", location);
  if (inputs.empty()) refuse("it needs at least one input");
  const Program program = inputs.begin()->second.program();
  const ir::Graph& graph = *Access::graph(model);
  if (program == model) refuse("the inputs must belong to another program than the model");
  ir::walk(*graph.root(), [&](const ir::Op& op) {
    if (op.kind != OpKind::kAssign || (op.attributes.flag("statistic") && op.parent == graph.root())) return;
    refuse(fmt::format("the model updates '{}'. Inline its test clone, which has no updates.",
                       op.attributes.text("name")));
  });
  ir::Values results = outputs ? ir::Values() : graph.outputs;
  for (const ValueOrName& output : outputs.value_or(std::vector<ValueOrName>()))
    results.push_back(root_value(model, output));
  if (results.empty()) refuse("the model has no outputs, so name the values that you want");

  std::map<const ir::Value*, Variable> replaced;
  for (const auto& [name, given] : inputs) {
    const ir::Value* value = root_value(model, name);
    const bool adopts_type = ir::is_weak(given) && is_float(value->type.dtype);
    replaced[value] = fitted(adopts_type ? cast(given, value->type.dtype) : given, value);
  }
  ir::Copier copier(*Access::graph(program), ir::Copier::Copies::kIndependent);
  for (const auto& [value, given] : replaced) copier.map(value, ir::read(program, given));
  // Running statistics go on moving wherever they are read.
  ir::Values wanted = results;
  for (const ir::Op* op : needed_ops(graph, results, replaced)) {
    if (op->kind == OpKind::kParameter)
      wanted.push_back(graph.parameters[graph.parameter_places.at(op->output())].latest);
  }
  std::map<std::string, Variable> parameters;
  const int64_t first_number = std::ssize(Access::graph(program)->values);
  for (ir::Op* op : needed_ops(graph, wanted, replaced)) {
    if (op->kind == OpKind::kParameter) {
      const Variable parameter = parameters[op->attributes.text("name")] =
          share_parameter(program, graph, op->output());
      copier.map(op->output(), ir::read(program, parameter));
    } else if (op->kind == OpKind::kAssign) {
      const Variable moved = Access::variable(program, copier(ir::Values{op->inputs[0]})[0]);
      copier.map(op->output(), Access::value(ops::assign_statistic(parameters.at(op->attributes.text("name")), moved)));
    } else if (op->kind == OpKind::kRandomKey) {
      copier.map(op->output(), ir::read(program, ir::fresh_random_key(program)));
    } else {
      renumber_rules(*copier.copy(*op, Access::graph(program)->open.back().block), first_number);
      for (const ir::Value* output : op->outputs) {
        if (replaced.contains(output)) copier.map(output, ir::read(program, replaced.at(output)));
      }
    }
  }
  Variables copies;
  for (ir::Value* copy : copier(results)) copies.push_back(Access::handle(program, copy));
  return copies;
}

}  // namespace refluent
