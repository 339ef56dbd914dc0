// What `refluent.autocast`, and the import of narrow weights, are written on.
#include "executor/device_arrays.h"
#include "ops/narrow_products.h"
#include "python/device_arrays.h"
#include "python/narrow.h"
#include "python/running.h"

namespace refluent::python {

void bind_narrow(nb::module_& module) {
  module.def(
      "_exchange_autocast",
      [](nb::handle dtype) -> std::optional<std::string> {
        const std::optional<DType> outer = ir::exchange_autocast(Call().get<std::optional<DType>>(dtype, "dtype"));
        return outer ? std::optional(to_string(*outer)) : std::nullopt;
      },
      nb::arg("dtype").none());
  module.def("_store", [](const Scope& scope, const std::string& name, nb::handle value) {
    const Array array = keeping_every_type({value, name, Call()});
    unlocked([&] { scope.set(name, array); });
  });
  module.def("_store_from_gpu", [](const Scope& scope, const std::string& name, nb::handle value) {
    const std::optional<Array> lent = borrow_from_gpu({value, name, Call()});
    if (lent) unlocked([&] { execution::set_on_device(scope, name, *lent); });
    return lent.has_value();
  });
}

}  // namespace refluent::python
