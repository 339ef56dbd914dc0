#include "executor/arguments.h"

#include <cmath>
#include <numbers>

#include "base/convert.h"
#include "base/random.h"
#include "graph/messages.h"
#include "kernels/reference/reference.h"
#include "program/names.h"

namespace refluent::execution {

void check_feed_names(const ir::Graph& graph, const Feed& feed) {
  for (const auto& [name, array] : feed) {
    const ir::Value* declared = ir::find_declared(graph, name);
    if (declared != nullptr && declared->op->kind == ir::OpKind::kData) continue;
    if (declared != nullptr) ir::fail("'{}' is a parameter, so it cannot be fed. Set it in the scope.", name);
    std::vector<std::string> inputs;
    for (const ir::Value* input : graph.inputs) inputs.push_back(ir::name_of(input));
    ir::fail("'{}' is fed, but the program has no input of that name.{}", name, ir::suggestion(name, inputs));
  }
}

const Array& fed_array(const ir::Value* input, const Feed& feed) {
  const std::string& name = input->op->attributes.text("name");
  const ir::Type& type = input->type;
  const auto found = feed.find(name);
  if (found == feed.end() || !found->second.valid()) {
    ir::fail("the run needs the input '{}' ({}, declared at {}), which is not fed", name, to_string(type),
             place(*input->op->source));
  }
  const Array& array = found->second;
  if (!compatible(type, {type.dtype, array.shape()})) {
    ir::fail("the input '{}' has the shape {}, but is fed an array of shape {}", name, to_string(type.shape),
             to_string(array.shape()));
  }
  return array;
}

Array fed_value(const ir::Value* input, const Feed& feed) {
  const std::string& name = input->op->attributes.text("name");
  const ir::Type& type = input->type;
  const Array& array = fed_array(input, feed);
  Array converted = array.astype(type.dtype);
  if (is_float(type.dtype) || array.dtype() == type.dtype || array.size() == 0) return converted;
  if (is_float(array.dtype())) {
    ir::fail("the input '{}' is {}, but is fed {}. Convert the array first, if it holds whole numbers.", name,
             to_string(type.dtype), to_string(array.dtype()));
  }
  if (!ir::holds(type.dtype, array)) {
    ir::fail("the input '{}' is {}, which cannot hold every {} that it is fed", name, to_string(type.dtype),
             to_string(array.dtype()));
  }
  return converted;
}

bool differs_only_in_storage(const ir::Parameter& parameter, const Array& stored) {
  const ir::Type& type = parameter.initial->type;
  return stored.dtype() != type.dtype && ir::widened(stored.dtype()) == ir::widened(type.dtype) &&
         stored.shape() == type.shape;
}

Array in_storage_of(const ir::Parameter& parameter, const Array& stored) {
  const DType dtype = parameter.initial->type.dtype;
  Array converted = stored.astype(dtype);
  const Array before = stored.astype(DType::kFloat32);
  const Array after = converted.astype(DType::kFloat32);
  const auto is_kept = [](float a, float b) { return a == b || std::isnan(a); };
  if (std::ranges::equal(before.values<float>(), after.values<float>(), is_kept)) return converted;
  ir::fail("the parameter '{0}' is {1}, but its value in the scope is {2}, and would lose digits. Convert it to {1}.",
           parameter.name(), to_string(dtype), to_string(stored.dtype()));
}

void check_stored(const ir::Parameter& parameter, const Array& stored) {
  const ir::Type& type = parameter.initial->type;
  if (stored.dtype() == type.dtype && stored.shape() == type.shape) return;
  ir::fail("the parameter '{}' is {} {}, but its value in the scope is {} {}", parameter.name(), to_string(type.dtype),
           to_string(type.shape), to_string(stored.dtype()), to_string(stored.shape()));
}

Array initial_value(const ir::Parameter& parameter, int64_t seed) {
  const ir::Type& type = parameter.initial->type;
  const InitialValue& rule = parameter.initial_value;
  if (rule.kind == InitialValue::Kind::kArray) {
    const Array given = rule.array.astype(type.dtype);
    if (given.shape() == type.shape) return given.copy();
    // With no copy on the way, which would leave a hole in the heap for each of an optimizer's moments.
    Array filled = Array::uninitialized(type.dtype, type.shape);
    if (filled.size() > 0)
      kernels::reference::evaluate_into(ir::OpKind::kBroadcastTo, {&given, 1}, {{"sizes", type.shape}}, {&filled, 1});
    return filled;
  }
  // A run's key folds in a counter that is never negative, so the two can never meet.
  int64_t key = ir::fold_key(seed, -1);
  for (const char letter : parameter.name()) key = ir::fold_key(key, static_cast<unsigned char>(letter));
  const Array array = Array::uninitialized(DType::kFloat64, type.shape);
  int64_t position = 0;
  for (double& element : array.values<double>()) {
    const auto uniform = ir::random_element<double>(key, position++);
    if (rule.kind == InitialValue::Kind::kUniform) {
      element = rule.first + ((rule.second - rule.first) * uniform);
    } else {
      const double angle = 2 * std::numbers::pi * ir::random_element<double>(key, position++);
      element = rule.first + (rule.second * std::sqrt(-2 * std::log1p(-uniform)) * std::cos(angle));
    }
  }
  return array.astype(type.dtype);
}

ir::Value* latest_version(const ir::Graph& graph, ir::Value* value) {
  const auto parameter = graph.parameter_places.find(value);
  return parameter == graph.parameter_places.end() ? value : graph.parameters[parameter->second].latest;
}

std::string random_counter_name(const ir::Graph& graph) {
  return graph.name + (graph.for_test ? "@test_draws" : "@draws");
}

}  // namespace refluent::execution
