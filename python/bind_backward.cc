#include "backward/backward.h"
#include "python/binding.h"
#include "transforms/forward.h"
#include "transforms/jacobian.h"

namespace refluent::python {
namespace {

/// Lists of lists, without each level that the caller gave as one variable.
nb::object nested_like(const std::vector<Variables>& blocks, const Argument& outer, const Argument& inner) {
  nb::list rows;
  for (const Variables& row : blocks) rows.append(inner.is_sequence() ? nb::cast(row) : nb::cast(row[0]));
  return outer.is_sequence() ? nb::object(rows) : nb::object(rows[0]);
}

}  // namespace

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
  define_op(module, "jacobian", "y: refluent.typing.Variables, x: refluent.typing.Variables",
            "Every first derivative, in the shape of `y` followed by that of `x`.\n\n"
            "A list for `y` or for `x` gives a list. With both, result[i][j] is that of y[i] with respect to x[j].",
            [](const Argument& y, const Argument& x) {
              const Variables targets = Converter<Variables>::from(y);
              return nested_like(jacobians(targets, Converter<Variables>::from(x)), y, x);
            });
  define_op(module, "hessian", "y: refluent.Variable, x: refluent.typing.Variables",
            "Every second derivative, in the shape of `y` followed twice by that of `x`.\n\n"
            "With a list for `x`, result[i][j] is the block for x[i] and x[j].",
            [](const Variable& y, const Argument& x) {
              return nested_like(hessians(y, Converter<Variables>::from(x)), x, x);
            });
}

}  // namespace refluent::python
