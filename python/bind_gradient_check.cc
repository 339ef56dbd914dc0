#include "inspect/gradient_check.h"
#include "python/binding.h"
#include "python/running.h"

namespace refluent::python {

template <>
struct Converter<Fetch> {
  static Fetch from(const Argument& argument) {
    if (const Variable* variable = as_variable(argument.value)) return *variable;
    if (!nb::isinstance<nb::str>(argument.value)) argument.refuse("a variable or a name");
    return Converter<std::string>::from(argument);
  }
  static std::string annotation() { return "refluent.Variable | str"; }
};

void bind_gradient_check(nb::module_& module) {
  define_function(
      module, "check_gradients",
      "program: refluent.Program, target, inputs, feed=None, order=3, scope: refluent.Scope | None = None, "
      "tolerance=1e-6, device='cpu', seed=0 -> list[float]",
      "Compares derivatives up to `order` with finite differences, along random directions, in float64.\n\n"
      "A mismatch is a `GradientError` that gives the input, the order and the op at fault. The program and the\n"
      "scope stay as they are. Returns the largest difference at each order, as a fraction of what is allowed.",
      [](const Argument& program, const Fetch& target, const std::vector<Fetch>& inputs, const Feed& feed, int order,
         const Argument& scope, double tolerance, const std::string& device, int64_t seed) {
        if (!nb::isinstance<Program>(program.value)) program.refuse("a Program");
        if (!scope.value.is_none() && !nb::isinstance<Scope>(scope.value)) scope.refuse("a Scope");
        const Scope values = scope.value.is_none() ? Scope() : nb::cast<Scope>(scope.value);
        const Program copy = nb::cast<Program>(program.value).clone();
        return unlocked(
            [&] { return check_gradients(copy, target, inputs, feed, {order, tolerance, values, device, seed}); });
      });
}

}  // namespace refluent::python
