// Defines Python functions. They all share one dispatcher, so each costs little to compile.
#pragma once

#include <functional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "python/arguments.h"

namespace refluent::python {

// Each adds its part to the package. `module` is `refluent` itself.
void bind_variable(nb::module_& module);
void bind_program(nb::module_& module);
void bind_elementwise(nb::module_& module);
void bind_arrays(nb::module_& module);
void bind_reductions(nb::module_& module);
void bind_linalg(nb::module_& module);
void bind_special(nb::module_& package);
void bind_methods(nb::module_& module);
void bind_func(nb::module_& module);
void bind_control_flow(nb::module_& module);
void bind_backward(nb::module_& module);
void bind_distributed(nb::module_& module);
void bind_executor(nb::module_& module);
void bind_gradient_check(nb::module_& module);
void bind_importers(nb::module_& module);
void bind_exporters(nb::module_& module);
void bind_copies(nb::module_& module);
void bind_nn(nb::module_& module);
void bind_optim(nb::module_& module);

/// A C++ function with its types erased.
struct Implementation {
  std::vector<std::string> annotations;  // One for each parameter, then one for the result.
  std::function<nb::object(const Call&, std::span<const Argument>)> run;
};

void define(nb::handle module, const char* name, std::string_view parameters, const char* doc, bool takes_name,
            Implementation implementation);

/// The annotation of a result.
template <typename T>
struct Returns {
  static std::string annotation() { return "typing.Any"; }
};
template <>
struct Returns<Variable> {
  static std::string annotation() { return "refluent.Variable"; }
};
template <>
struct Returns<Initializer> {
  static std::string annotation() { return "refluent.Initializer"; }
};
template <typename T>
struct Returns<std::vector<T>> {
  static std::string annotation() { return "list[" + Returns<T>::annotation() + "]"; }
};
template <typename First, typename... Rest>
struct Returns<std::tuple<First, Rest...>> {
  static std::string annotation() {
    return (("tuple[" + Returns<First>::annotation()) + ... + (", " + Returns<Rest>::annotation())) + "]";
  }
};
template <typename First, typename Second>
struct Returns<std::pair<First, Second>> : Returns<std::tuple<First, Second>> {};

template <typename Result, typename... Parameters, typename Function>
Implementation erase_types(Function function) {
  const auto run = [function](const Call& call, std::span<const Argument> arguments) {
    [[maybe_unused]] auto next = arguments.begin();
    // Braces convert the arguments from left to right.
    struct Caller {
      Caller(const Function& target, const Call& context, Parameters... values) {
        if constexpr (std::is_invocable_v<Function, const Call&, Parameters...>) {
          result = nb::cast(target(context, values...));
        } else {
          result = nb::cast(target(values...));
        }
      }
      nb::object result;
    };
    return Caller{function, call, Converter<std::decay_t<Parameters>>::from(*next++)...}.result;
  };
  return {{Converter<std::decay_t<Parameters>>::annotation()..., Returns<Result>::annotation()}, run};
}

template <typename Function, typename Result, typename... Parameters>
Implementation implementation_of(Function function, Result (Function::* /*call*/)(Parameters...) const) {
  return erase_types<Result, Parameters...>(function);
}

template <typename Function, typename Result, typename... Parameters>
Implementation implementation_of(Function function, Result (Function::* /*call*/)(const Call&, Parameters...) const) {
  return erase_types<Result, Parameters...>(function);
}

/// Defines an op, which records its caller's line and takes `name=`:
///
///     define_op(module, "softmax", "x, axis=-1", "Exponentials that sum to 1 along an axis.",
///               [](const Variable& x, int axis) { return nn::softmax(x, axis); });
///
/// `parameters` is as in a Python `def`, with literals for defaults. The lambda has a parameter for each, of any type
/// with a `Converter`, and may take a `const Call&` before them. Annotations come from those types, unless `parameters`
/// gives one ("mode: str") or ends with one for the result ("x -> int").
template <typename Lambda>
void define_op(nb::handle module, const char* name, std::string_view parameters, const char* doc, Lambda lambda) {
  define(module, name, parameters, doc, true, implementation_of(lambda, &Lambda::operator()));
}

/// The same without `name=`, for a function whose result is not a new value.
template <typename Lambda>
void define_function(nb::handle module, const char* name, std::string_view parameters, const char* doc, Lambda lambda) {
  define(module, name, parameters, doc, false, implementation_of(lambda, &Lambda::operator()));
}

/// Names the variables in `result`, which may nest, and returns it. `name` is None, a list with one for each, or a
/// string, which several share as "name.0", "name.1" and so on.
nb::object with_name(nb::object result, const Argument& name);

/// An instance of a class in refluent/typing.py.
nb::object named_tuple(const char* type, const Variables& fields);

/// The place in `choices` of the string that was passed. Anything else is refused with the list.
size_t choose(const Argument& argument, std::initializer_list<std::string_view> choices);

}  // namespace refluent::python
