// Arrays on the GPU, to and from other libraries, through DLPack.
#pragma once

#include <optional>

#include "python/arguments.h"

namespace refluent::python {

/// The object's own elements, if they lie on the GPU that the device "cuda" uses, and are dense and of a type that
/// programs have. They may be read once the exchange has settled.
std::optional<Array> borrow_from_gpu(const Argument& argument);

/// A feed, with each array given by `convert`.
ArraysByName feed_of(const Argument& argument, const std::function<Array(const Argument&)>& convert);

/// A `DeviceArray` that shares the elements or, if they lie on the host, has a copy of them.
nb::object to_device_array(const Array& array);

void bind_device_arrays(nb::module_& module);

}  // namespace refluent::python
