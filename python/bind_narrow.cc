// What `refluent.autocast`, and the import of narrow weights, are written on.
#include "ops/narrow_products.h"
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
}

}  // namespace refluent::python
