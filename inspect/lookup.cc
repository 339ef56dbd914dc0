#include "inspect/lookup.h"

#include "graph/messages.h"
#include "program/builder.h"
#include "program/names.h"

namespace refluent::inspect {

ir::Value* find_outer_value(ir::Graph& graph, const Fetch& fetch, std::string_view role) {
  const auto* variable = std::get_if<Variable>(&fetch.target);
  const ir::Values parts =
      variable != nullptr ? ir::Values{counterpart(graph, *ir::Access::graph(*variable), ir::Access::value(*variable))}
                          : ir::find_values(graph, std::get<std::string>(fetch.target));
  if (parts.size() > 1 || parts[0]->block != graph.root()) {
    ir::fail("{}, {}, lies inside a loop or a branch. Use a value that the loop or the branch gives.", role,
             variable != nullptr ? describe(parts[0]) : "'" + std::get<std::string>(fetch.target) + "'");
  }
  const auto parameter = graph.parameter_places.find(parts[0]);
  return parameter == graph.parameter_places.end() ? parts[0] : graph.parameters[parameter->second].latest;
}

}  // namespace refluent::inspect
