#include <set>

#include "backward/backward.h"
#include "cli/commands.h"
#include "cli/results.h"
#include "cli/setup.h"
#include "graph/messages.h"
#include "inspect/lookup.h"
#include "program/builder.h"

namespace refluent::cli {
namespace {

using ir::Access;

void require_new_name(const ir::Graph& graph, const std::string& name) {
  // A label would silently hide the gradient or the value that such a name stands for.
  if (name.empty() || name.starts_with('%') || name.find("@GRAD") != std::string::npos) {
    ir::fail("--name '{}': a name cannot be empty, begin with % or hold @GRAD. Choose another, or leave it out.", name);
  }
  if (graph.named.contains(name)) ir::fail("--name {}: the program has a value of that name. Choose another.", name);
}

// Enters the gradient in the newest backward pass. "x@GRAD" fetches it until another pass reaches x, so its label has
// the number too, which no later pass changes.
std::string name_by_pass(ir::Graph& graph, const std::string& stem, const Variable& input, const Variable& gradient) {
  graph.gradients.push_back({graph.backward_passes, Access::value(input), Access::value(gradient)});
  std::set<int> passes;
  for (const ir::NamedGradient& entry : graph.gradients) {
    if (entry.of == Access::value(input)) passes.insert(entry.pass);
  }
  return fmt::format("{}@GRAD@{}", stem, passes.size());
}

}  // namespace

void grad(const GradArguments& arguments) {
  if (!arguments.names.empty() && arguments.names.size() != arguments.wrt.size()) {
    ir::fail("there are {} --wrt but {} --name. Name each gradient, or none.", arguments.wrt.size(),
             arguments.names.size());
  }
  Opened model = open_program(arguments, arguments.state);
  const Program& program = model.program;
  ir::Graph& graph = *Access::graph(program);
  // A program only gains ops, so its own file may take the result.
  if (is_program_file(arguments.program)) model.files.clear();
  model.files.insert(model.files.end(), model.state_files.begin(), model.state_files.end());
  claim_written_program(arguments, model.files);

  const ir::Site site("refluent grad", "", 0);
  const Variable target = Access::variable(program, inspect::find_outer_value(graph, arguments.of, "the target"));
  Variables inputs;
  for (const std::string& name : arguments.wrt) {
    const Variable input = program.var(name);
    if (std::ranges::any_of(inputs, [&](const Variable& other) { return other.is(input); })) {
      ir::fail("--wrt {}: it is given twice", name);
    }
    inputs.push_back(input);
  }
  const Variables found = gradients({target}, inputs);

  if (arguments.names.empty()) ++graph.backward_passes;
  Variables outputs = program.outputs();
  std::string report;
  for (size_t i = 0; i < found.size(); ++i) {
    if (!arguments.names.empty()) require_new_name(graph, arguments.names[i]);
    const std::string name =
        arguments.names.empty() ? name_by_pass(graph, arguments.wrt[i], inputs[i], found[i]) : arguments.names[i];
    outputs.push_back(found[i].named(name));
    report += fmt::format("'{}' is the gradient of '{}' with respect to '{}'\n", name, arguments.of, arguments.wrt[i]);
  }
  program.set_outputs(outputs);

  write_program(arguments, model);
  if (!is_onnx_file(arguments.out) && !arguments.save_state && !model.scope.names().empty()) {
    ir::warn(fmt::format("'{}' holds no weights. --save-state FILE writes those of '{}'.", arguments.out,
                         arguments.program));
  }
  print(report);
}

}  // namespace refluent::cli
