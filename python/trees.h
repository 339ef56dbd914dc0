// Nested containers, which JAX calls pytrees. Anything that is not a known container is a leaf, and None holds nothing.
#pragma once

#include <functional>

#include "python/arguments.h"

namespace refluent::python {

/// For each class that a user has registered, the pair (flatten, unflatten).
nb::dict& registered_containers();

struct Container {
  nb::object children;  // A list or a tuple.
  nb::object details;   // Whatever else makes it again, such as a dictionary's sorted keys.
};

/// Nothing for a leaf.
std::optional<Container> open_container(nb::handle node);

/// Appends the leaves, and the tokens of the structure: `...` for a leaf, and for a container its type, its details and
/// its size, followed by the tokens of its children.
void flatten(nb::handle tree, std::vector<nb::object>& leaves, nb::list& tokens);

nb::object unflatten(const nb::tuple& tokens, const std::function<nb::object()>& next_leaf);

}  // namespace refluent::python
