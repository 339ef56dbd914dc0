// What the PyTorch front end is written on. None of it is public: refluent/_core.pyi declares it.
#include "python/bind_stages.h"

#include <array>

#include "backward/diagnosis.h"
#include "backward/request.h"
#include "program/builder.h"
#include "python/binding.h"
#include "transforms/stages.h"

namespace refluent::python {

void bind_stages(nb::module_& module) {
  module.def("_worth_keeping", ir::worth_keeping);
  module.def("_with_fed_values", ir::with_fed_values);
  module.def("_draws", [](const Program& program) { return ir::Access::graph(program)->random_streams > 0; });
  // For each input, how it reaches the targets.
  module.def("_verdicts", [](const Variables& targets, const Variables& inputs) {
    constexpr std::array kNames = {"exists", "not float", "lost", "cut", "stopped", "unconnected"};
    const Call call("gradients");
    const ir::Paths paths(ir::read_targets(targets));
    std::vector<std::string> verdicts;
    for (const ir::Value* input : ir::read_inputs(targets.at(0).program(), inputs))
      verdicts.emplace_back(kNames.at(static_cast<size_t>(ir::verdict_of(paths, input))));
    return verdicts;
  });
  // PyTorch's caches outlive the interpreter, and with them whatever they hold of ours.
  module.def("_expect_leaks", [] { nb::set_leak_warnings(false); });
  // As for any imported weight, a scope that lacks it is an error, and not a fresh start.
  module.def("_never_initialize", [](const Variable& weight) { ir::parameter_of(weight)->initial_value = {}; });
}

}  // namespace refluent::python
