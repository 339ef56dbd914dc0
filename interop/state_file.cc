#include "interop/state_file.h"

#include <cmath>

#include "graph/messages.h"
#include "interop/arrays/state.h"
#include "program/builder.h"

namespace refluent::formats {
namespace {

using ir::fail;
using Names = std::vector<std::string>;

// Optimizers' state and counts of draws, which another program may well have no use for.
bool is_bookkeeping(const std::string& name) { return name.find('@') != std::string::npos; }

int64_t infinities_in(const Array& array) {
  return dispatch_any(array.dtype(), [&]<typename T>(T) -> int64_t {
    return std::ranges::count_if(array.values<T>(), [](T element) { return std::isinf(static_cast<double>(element)); });
  });
}

// By the rule of feeds, except that a weight must not overflow.
Array fitted(const std::string& path, const std::string& name, const Array& array, const ir::Type& type) {
  if (array.shape() != type.shape) {
    fail("'{}' has '{}' in the shape {}, but that parameter has {}", path, name, to_string(array.shape()),
         to_string(type.shape));
  }
  if (array.dtype() == type.dtype) return array;
  Array converted = array.astype(type.dtype);
  const bool fits = is_float(type.dtype) ? infinities_in(converted) == infinities_in(array)
                                         : !is_float(array.dtype()) && converted.astype(array.dtype()) == array;
  if (!fits) {
    fail("'{}' has '{}' as {}, with values that the parameter's {} cannot hold", path, name, to_string(array.dtype()),
         to_string(type.dtype));
  }
  return converted;
}

}  // namespace

Names load_state(const std::string& path, const Program& program, const Scope& scope) {
  const ir::Graph& graph = *ir::Access::graph(program);
  std::map<std::string, ir::Type> types;
  for (const ir::Parameter& parameter : graph.parameters) types[parameter.name()] = parameter.initial->type;
  Names unused;
  State state = read_state(path, [&](const std::string& name) {
    const bool is_used = types.contains(name) || is_bookkeeping(name);
    if (!is_used) unused.push_back(name);
    return is_used;
  });

  Names missing;
  const Variables parameters = program.parameters();
  for (const Variable& parameter : parameters) {
    if (!state.arrays.contains(parameter.name())) missing.push_back(parameter.name());
  }
  const bool has_own_weights = !scope.names().empty();
  if (has_own_weights && !missing.empty() && missing.size() == parameters.size()) {
    fail("'{}' has none of the model's parameters, such as '{}'. It has {}.", path, missing[0],
         unused.empty() ? "nothing" : ir::quoted_list(unused, 3));
  }
  for (auto& [name, array] : state.arrays) {
    const auto type = types.find(name);
    scope.set(name, type == types.end() ? array : fitted(path, name, array, type->second));
    array = {};
  }

  // A program that neither has weights nor makes any up says so itself, of those that a run needs.
  if (!missing.empty() && (has_own_weights || graph.initializes)) {
    ir::warn(fmt::format("'{}' lacks {}, which will {}", path, ir::quoted_list(missing),
                         has_own_weights ? "keep the model's own values" : "start from initial values"));
  }
  if (!unused.empty()) {
    ir::warn(fmt::format("'{}' holds {}, which the program has no parameter for", path, ir::quoted_list(unused)));
  }
  return state.files;
}

}  // namespace refluent::formats
