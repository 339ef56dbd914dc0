#include "interop/options.h"

#include "graph/messages.h"
#include "program/builder.h"

namespace refluent::importers {
namespace {

std::string describe(const Program& program, bool trainable) {
  std::vector<std::string> names;
  int64_t elements = 0;
  for (const Variable& parameter : program.parameters()) {
    if (parameter.trainable() != trainable) continue;
    names.push_back(parameter.name());
    elements += element_count(parameter.shape());
  }
  if (names.empty()) return "none";
  return fmt::format("{}, with {} numbers in all: {}", names.size(), elements, ir::quoted_list(names));
}

}  // namespace

Shape input_shape(const ImportOptions& options, const std::string& name, const std::optional<Shape>& declared) {
  const auto given = options.shapes.find(name);
  if (given == options.shapes.end()) {
    if (!declared)
      ir::refuse("the input '" + name + "' does not declare its rank. Give it a shape: shapes=, or --shape.");
    return *declared;
  }
  if (declared && declared->size() != given->second.size()) {
    ir::refuse(fmt::format("the input '{}' is declared as {}, so its shape cannot be {}", name, to_string(*declared),
                           to_string(given->second)));
  }
  return given->second;
}

void require_known_inputs(const ImportOptions& options, const Program& program) {
  std::vector<std::string> names;
  for (const Variable& input : program.inputs()) names.push_back(input.name());
  for (const auto& [name, shape] : options.shapes) {
    if (std::ranges::count(names, name) > 0) continue;
    ir::refuse(fmt::format("it is given a shape for '{}', which is no input.{}", name, ir::suggestion(name, names)));
  }
}

void finish(const ImportOptions& options, const Program& program, const std::string& file) {
  ir::Access::graph(program)->initializes = false;
  if (!options.report) return;
  options.report(fmt::format("the parameters of '{}'\n  trainable: {}\n  not trainable: {}", file,
                             describe(program, true), describe(program, false)));
}

}  // namespace refluent::importers
