#include "program/program.h"

#include <cmath>

#include "graph/messages.h"
#include "graph/printer.h"
#include "program/builder.h"
#include "program/names.h"
#include "program/versions.h"
#include "program/weak_types.h"

namespace refluent {
namespace {

using ir::Access;
using ir::OpKind;

// The earlier declaration of `name`, if there is one. It must agree with this one.
ir::Value* redeclared(const ir::Graph& graph, OpKind kind, const std::string& name, const ir::Type& type) {
  ir::Value* earlier = ir::find_declared(graph, name);
  if (earlier != nullptr && (earlier->op->kind != kind || earlier->type != type)) {
    ir::refuse(fmt::format("'{}' cannot be {}: it was declared as {} by {}", name, to_string(type),
                           to_string(earlier->type), describe(*earlier->op->source)));
  }
  return earlier;
}

ir::Value* declare(const Program& program, OpKind kind, const std::string& name, const ir::Type& type,
                   bool frozen = false) {
  ir::Attributes attributes = {{"name", name}, {"dtype", to_string(type.dtype)}, {"shape", type.shape}};
  if (frozen) attributes.set("frozen", 1);
  return Access::value(ir::emit(program, kind, {}, attributes).named(name));
}

InitialValue default_initial_value(const ir::Type& type) {
  const int64_t count = element_count(type.shape);
  if (!is_float(type.dtype) || type.rank() < 2 || count == 0) return {.array = Array::zeros(type.dtype, {})};
  const int64_t fans = (count / type.shape[0]) + (count / type.shape[1]);
  const double bound = std::sqrt(6.0 / static_cast<double>(fans));
  return {.kind = InitialValue::Kind::kUniform, .first = -bound, .second = bound};
}

InitialValue initial_value(const std::string& name, const ir::Type& type, const Initializer& initializer) {
  InitialValue value = initializer.for_shape ? initializer.for_shape(type.shape) : default_initial_value(type);
  if (value.kind != InitialValue::Kind::kArray) {
    if (!is_float(type.dtype))
      ir::refuse(fmt::format("'{}' is {}, so it cannot start at random", name, to_string(type)));
    return value;
  }
  if (value.array.rank() != 0 && value.array.shape() != type.shape) {
    ir::refuse(fmt::format("'{}' has the shape {}, but its initial value has {}", name, to_string(type.shape),
                           to_string(value.array.shape())));
  }
  const Array converted = value.array.astype(type.dtype);
  if (!is_float(type.dtype) && converted.astype(value.array.dtype()) != value.array) {
    ir::refuse(fmt::format("'{}' is {}, which cannot hold its initial value", name, to_string(type.dtype)));
  }
  value.array = converted.copy();
  return value;
}

Variables handles(const Program& program, const ir::Values& values) {
  Variables variables;
  for (ir::Value* value : values) variables.push_back(Access::handle(program, value));
  return variables;
}

}  // namespace

Program::Program(const ProgramOptions& options) : graph_(std::make_shared<ir::Graph>()) {
  graph_->name = options.name;
  graph_->seed = options.seed;
  if (!is_float(options.default_dtype) || is_narrow(options.default_dtype)) {
    ir::refuse("a program's default_dtype must be a float of 32 or 64 bits, not " + to_string(options.default_dtype));
  }
  graph_->default_dtype = options.default_dtype;
}

const std::string& Program::name() const { return graph_->name; }

int64_t Program::seed() const { return graph_->seed; }

DType Program::default_dtype() const { return graph_->default_dtype; }

Variable Program::data(const std::string& name, const Shape& shape, std::optional<DType> dtype,
                       Location location) const {
  const ir::Site site("data", location);
  const ir::Type type{dtype.value_or(default_dtype()), shape};
  ir::Value* value = redeclared(*graph_, OpKind::kData, name, type);
  if (value == nullptr) value = graph_->inputs.emplace_back(declare(*this, OpKind::kData, name, type));
  return Access::handle(*this, value);
}

Variable Program::parameter(const std::string& name, const Shape& shape, const ParameterOptions& options,
                            Location location) const {
  const ir::Site site("parameter", location);
  const ir::Type type{options.dtype.value_or(default_dtype()), shape};
  if (!type.is_static()) ir::refuse(fmt::format("'{}' needs known sizes, not {}", name, to_string(shape)));
  InitialValue start = initial_value(name, type, options.init);
  if (ir::Value* earlier = redeclared(*graph_, OpKind::kParameter, name, type)) {
    if (options.init.for_shape && graph_->parameters[graph_->parameter_places.at(earlier)].initial_value != start) {
      ir::refuse(fmt::format("'{}' was given another initial value by {}", name, describe(*earlier->op->source)));
    }
    // `trainable` may have been set since, so the declarations are what must agree.
    if (earlier->op->attributes.flag("frozen") == options.trainable) {
      ir::refuse(fmt::format("'{}' was declared {} by {}", name, options.trainable ? "not trainable" : "trainable",
                             describe(*earlier->op->source)));
    }
    return Access::handle(*this, earlier);
  }
  ir::Value* value = declare(*this, OpKind::kParameter, name, type, !options.trainable);
  // What is added to an imported model, such as an optimizer's state, starts afresh. The model's own weights never do.
  if (!graph_->initializes && !graph_->for_test) {
    for (ir::Parameter& weight : graph_->parameters) weight.initial_value = {};
    graph_->initializes = true;
  }
  graph_->parameter_places[value] = graph_->parameters.size();
  graph_->parameters.push_back(
      {.initial = value, .latest = value, .initial_value = std::move(start), .trainable = options.trainable});
  return Access::handle(*this, value);
}

Variable Program::constant(const Array& array, Location location) const {
  const ir::Site site("constant", location);
  return ir::emit(*this, OpKind::kConstant, {}, {{"value", array.copy()}});
}

Variable Program::full(const Sizes& shape, const Operand& value, std::optional<DType> asked) const {
  const ir::Site site("full", value.location);
  const DType dtype = asked.value_or(default_dtype());
  Variable element;
  if (value.number) {
    element = asked ? ir::scalar(*this, *value.number, dtype) : ir::weak_scalar(*this, *value.number, dtype);
  } else {
    const ir::Value* given = ir::read(*this, value.variable);
    ir::warn_if_narrowed(given, dtype);
    element = ir::convert(value.variable, dtype, !asked && (given->weak || !is_float(given->type.dtype)));
  }
  return ir::emit(*this, OpKind::kBroadcastTo, {element}, {}, shape);
}

Variable Program::zeros(const Sizes& shape, std::optional<DType> dtype, Location location) const {
  const ir::Site site("zeros", location);
  return full(shape, 0, dtype);
}

Variable Program::ones(const Sizes& shape, std::optional<DType> dtype, Location location) const {
  const ir::Site site("ones", location);
  return full(shape, 1, dtype);
}

Variable Program::var(const std::string& name) const {
  const ir::Values values = ir::find_values(*graph_, name);
  if (values.size() > 1) ir::fail("'{}' is summed over several blocks, so it can only be fetched by name", name);
  return Access::handle(*this, values.front());
}

Variables Program::inputs() const { return handles(*this, graph_->inputs); }

Variables Program::parameters() const {
  ir::Values values;
  for (const ir::Parameter& parameter : graph_->parameters) {
    if (!parameter.optimizer_state) values.push_back(parameter.initial);
  }
  return handles(*this, values);
}

Variables Program::outputs() const { return handles(*this, graph_->outputs); }

void Program::set_outputs(const Variables& outputs) const {
  ir::Values values;
  for (const Variable& output : outputs) {
    ir::Value* value = values.emplace_back(Access::value(output));
    if (value->block != graph_->root()) {
      ir::fail("{} cannot be an output: it belongs to another program, or to a branch or a loop", describe(value));
    }
  }
  graph_->outputs = std::move(values);
}

std::string to_string(const Program& program) { return to_string(*Access::graph(program)); }

Variable assign(const Input& parameter, const Operand& value) {
  const ir::Site site("assign", parameter.location);
  if (!parameter.is_parameter()) ir::refuse(describe(Access::value(parameter)) + " is not a parameter");
  const Program program = parameter.program();
  Variable contents = value.number ? program.full(parameter.sizes(), value, parameter.dtype()) : value.variable;
  if (ir::is_weak(contents) && is_float(parameter.dtype())) contents = ir::convert(contents, parameter.dtype());
  // Ops read a copy of each version, and the next version goes round that copy. The copy's gradient is then that of its
  // own readers alone, while the parameter's is the sum over them all.
  ir::Value* previous = ir::read(program, parameter);
  if (const ir::Op* copy = previous->op; copy != nullptr && copy->kind == OpKind::kIdentity) {
    if (copy->inputs[0]->op != nullptr && copy->inputs[0]->op->kind == OpKind::kAssign) previous = copy->inputs[0];
  }
  const Variable stored = ir::emit(program, OpKind::kAssign, {contents, Access::variable(program, previous)},
                                   {{"name", ir::parameter_of(parameter)->name()}});
  Variable version = ir::emit(OpKind::kIdentity, {stored});
  ir::Graph& graph = *Access::graph(program);
  ir::set_version(graph, graph.parameter_places.at(Access::value(parameter)), Access::value(version));
  return version;
}

}  // namespace refluent
