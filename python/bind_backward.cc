#include "backward/backward.h"
#include "python/binding.h"

namespace refluent::python {

void bind_backward(nb::module_& module) {
  define_op(module, "gradients",
            "targets: refluent.typing.Variables, inputs: refluent.typing.Variables, target_gradients: "
            "refluent.typing.Operand | collections.abc.Sequence[refluent.typing.Operand | None] | None = None, "
            "allow_unused=False",
            "The gradient of the sum of the targets with respect to each input, as a list of ordinary variables.\n\n"
            "`target_gradients` weights each target, and None stands for ones. If a gradient does not exist, a\n"
            "`GradientError` says why; `allow_unused` gives zeros where no differentiable path leads from an input.",
            [](const Variables& targets, const Variables& inputs,
               const std::optional<std::vector<std::optional<Variable>>>& weights, bool allow_unused) {
              GradientOptions options{.allow_unused = allow_unused};
              if (weights) {
                for (const std::optional<Variable>& weight : *weights)
                  options.target_gradients.push_back(weight.value_or(Variable()));
              }
              return gradients(targets, inputs, options);
            });
  define_function(
      module, "append_backward", "loss: refluent.Variable, parameters: refluent.typing.Variables | None = None",
      "Appends the gradients of the loss, and gives (parameter, gradient) pairs.\n\n"
      "By default it covers every trainable parameter. It makes \"v@GRAD\" fetchable for each float value on the\n"
      "way to the loss.",
      [](const Variable& loss, const std::optional<Variables>& parameters) {
        std::vector<std::pair<Variable, Variable>> pairs;
        for (const auto& [parameter, gradient] : append_backward(loss, {.parameters = parameters}))
          pairs.emplace_back(parameter, gradient);
        return pairs;
      });
  define_op(module, "jvp", "targets: refluent.typing.Variables, inputs: refluent.typing.Variables, tangents",
            "The derivative of each target as the inputs move along their tangents.",
            [](const Variables& targets, const Variables& inputs, const Variables& tangents) {
              return jvp(targets, inputs, tangents);
            });
  define_op(module, "jacobian", "y: refluent.Variable, x: refluent.Variable",
            "Every first derivative, in the shape of `y` followed by that of `x`.",
            [](const Variable& y, const Variable& x) { return jacobian(y, x); });
  define_op(module, "hessian", "y: refluent.Variable, x: refluent.Variable",
            "Every second derivative, in the shape of `y` followed twice by that of `x`.",
            [](const Variable& y, const Variable& x) { return hessian(y, x); });
}

}  // namespace refluent::python
