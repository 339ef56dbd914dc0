// The kinds of argument that only layers and losses take.
#pragma once

#include "nn/nn.h"
#include "python/binding.h"

namespace refluent::python {

// The parts of `bind_nn`. `module` is `refluent.nn`.
void bind_activations(nb::module_& module);
void bind_image_layers(nb::module_& module);
void bind_losses(nb::module_& module);

/// A variable that is not valid if Python passed None.
struct Maybe : Variable {};

template <>
struct Converter<Maybe> {
  static Maybe from(const Argument& argument) {
    return {Converter<std::optional<Variable>>::from(argument).value_or(Variable())};
  }
  static std::string annotation() { return Converter<std::optional<Variable>>::annotation(); }
};

template <typename T>
struct Converter<nn::PerAxis<T>> {
  static nn::PerAxis<T> from(const Argument& argument) { return Converter<std::vector<T>>::from(argument); }
  static std::string annotation() { return Converter<std::vector<T>>::annotation(); }
};

/// PyTorch's `dim` is the array API's `axis`, and a function that has one takes either.
template <typename T>
T axis_or_dim(const std::optional<T>& axis, const std::optional<T>& dim, const T& fallback) {
  if (axis && dim) ir::refuse("give axis or dim, not both");
  return axis.value_or(dim.value_or(fallback));
}

}  // namespace refluent::python
