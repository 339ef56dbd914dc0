#pragma once

#include <nanobind/nanobind.h>

namespace refluent::python {

void bind_stages(nanobind::module_& module);

}  // namespace refluent::python
