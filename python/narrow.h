// bfloat16 and float16, which an array keeps only where something has named the type.
#pragma once

#include "python/arguments.h"

namespace refluent::python {

/// Like `keeping_unsigned`, but a NumPy array of narrow floats stays narrow too.
Array keeping_every_type(const Argument& argument);

void bind_narrow(nb::module_& module);

}  // namespace refluent::python
