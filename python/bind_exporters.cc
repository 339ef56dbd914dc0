#include "interop/export/exporters.h"
#include "python/binding.h"
#include "python/running.h"

namespace refluent::python {

void bind_exporters(nb::module_& module) {
  using nb::literals::operator""_a;
  const auto save = [](const Program& program, nb::handle path, const Scope* scope, bool float32,
                       std::optional<bool> external_data) {
    const auto file = Call().get<std::filesystem::path>(path, "path");
    const Program copy = program.clone();
    unlocked([&] { save_onnx(copy, file, scope != nullptr ? *scope : Scope(), {float32, external_data}); });
  };
  module.def(
      "save_onnx", save, "program"_a, "path"_a, "scope"_a = nb::none(), nb::kw_only(), "float32"_a = false,
      "external_data"_a = nb::none(),
      nb::sig("def save_onnx(program: refluent.Program, path: str | os.PathLike[str], scope: refluent.Scope | None = "
              "None, *, float32: bool = False, external_data: bool | None = None) -> None"),
      "Writes the program's outputs as an ONNX model, with the scope's values for weights.\n\n"
      "`float32` narrows every float64, since few runtimes have all ops in that type. `external_data` puts large\n"
      "arrays in a file beside the model, as happens anyway beyond 1 GiB. One error lists everything that ONNX cannot\n"
      "express.");
}

}  // namespace refluent::python
