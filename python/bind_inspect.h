#pragma once

#include <nanobind/nanobind.h>

namespace refluent::python {

/// Adds explanations, pictures and profiles to the package, which must have `Program` already.
void bind_inspect(nanobind::module_& module);

}  // namespace refluent::python
