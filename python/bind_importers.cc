#include "control_flow/inline.h"
#include "interop/importers.h"
#include "python/binding.h"
#include "python/running.h"

namespace refluent::python {
namespace {

using Loader = Program (*)(const std::filesystem::path&, const Scope&, const ImportOptions&);

std::map<std::string, Shape> shapes_by_name(nb::handle given) {
  const Call call;
  const Argument argument{given, "shapes", call};
  std::map<std::string, Shape> shapes;
  if (given.is_none()) return shapes;
  if (!nb::isinstance<nb::dict>(given)) argument.refuse("a dictionary with a list of sizes for each name");
  for (const auto [name, sizes] : nb::borrow<nb::dict>(given)) {
    Shape& shape = shapes[Converter<std::string>::from(argument.with(name))];
    for (const auto& size : Converter<std::vector<std::optional<int64_t>>>::from(argument.with(sizes))) {
      shape.push_back(size.value_or(kUnknown));
    }
  }
  return shapes;
}

void define_loader(nb::module_& module, const std::string& name, Loader loader, const char* doc) {
  using nb::literals::operator""_a;
  const auto load = [loader](nb::handle path, const Scope& scope, const std::string& prefix, nb::handle shapes,
                             bool keep_narrow) {
    const auto file = Call().get<std::filesystem::path>(path, "path");
    std::string report;
    const ImportOptions options{prefix, shapes_by_name(shapes), [&](const std::string& text) { report = text; },
                                keep_narrow};
    Program program = unlocked([&] { return loader(file, scope, options); });
    const nb::object text = nb::steal(PyUnicode_DecodeUTF8(report.data(), std::ssize(report), "backslashreplace"));
    nb::module_::import_("logging").attr("getLogger")("refluent").attr("info")(text);
    return program;
  };
  const std::string signature =
      "def " + name +
      "(path: str | os.PathLike[str], scope: refluent.Scope, prefix: str = '', *, shapes: "
      "dict[str, collections.abc.Sequence[int | None]] | None = None, keep_narrow: bool = False) -> refluent.Program";
  module.def(name.c_str(), load, "path"_a, "scope"_a, "prefix"_a = "", nb::kw_only(), "shapes"_a = nb::none(),
             "keep_narrow"_a = false, nb::sig(signature.c_str()), doc);
}

ValueOrName value_or_name(const Argument& argument) {
  if (const Variable* variable = as_variable(argument.value)) return *variable;
  if (!nb::isinstance<nb::str>(argument.value)) argument.refuse("values of the model, or their names");
  return Converter<std::string>::from(argument);
}

std::map<std::string, Variable> inputs_by_name(const Program& model, const Argument& inputs) {
  std::map<std::string, Variable> named;
  if (nb::isinstance<nb::dict>(inputs.value)) {
    for (const auto [key, value] : nb::borrow<nb::dict>(inputs.value)) {
      const ValueOrName wanted = value_or_name(inputs.with(key));
      const auto* variable = std::get_if<Variable>(&wanted);
      if (variable != nullptr && variable->program() != model) inputs.with(key).refuse("keyed by values of the model");
      named[variable != nullptr ? variable->name() : std::get<std::string>(wanted)] =
          Converter<Variable>::from(inputs.with(value));
    }
    return named;
  }
  const Variables given = Converter<Variables>::from(inputs);
  const Variables declared = model.inputs();
  if (given.size() != declared.size()) {
    ir::refuse("the model takes " + std::to_string(declared.size()) + " inputs, but is given " +
               std::to_string(given.size()));
  }
  for (size_t i = 0; i < given.size(); ++i) named[declared[i].name()] = given[i];
  return named;
}

Variables apply_model(const Program& model, nb::handle inputs, nb::handle outputs) {
  const Call call("inline", {inputs});
  std::optional<std::vector<ValueOrName>> wanted;
  if (!outputs.is_none()) {
    wanted.emplace();
    const nb::object items = is_list_or_tuple(outputs) ? nb::borrow(outputs) : nb::make_tuple(outputs);
    for (const nb::handle item : items) {
      wanted->push_back(value_or_name({item, "outputs", call}));
    }
  }
  return inline_program(model, inputs_by_name(model, {inputs, "inputs", call}), wanted);
}

nb::dict ops_of(nb::handle format) {
  const Call call;
  const bool is_onnx = choose({format, "format", call}, {"onnx", "paddle"}) == 0;
  nb::dict all;
  for (const auto& [op, accepted] : supported_ops(is_onnx ? ModelFormat::kOnnx : ModelFormat::kPaddle))
    all[op.c_str()] = accepted;
  return all;
}

}  // namespace

void bind_importers(nb::module_& module) {
  using nb::literals::operator""_a;
  define_loader(module, "load_onnx", load_onnx,
                "An ONNX file as a program. Its weights go into the scope, with `prefix` before each name.\n\n"
                "`shapes` fixes the sizes of some inputs or, with None, frees them. One error lists everything in the\n"
                "model that is not supported. With `keep_narrow`, bfloat16 and float16 weights keep their types.");
  define_loader(
      module, "load_paddle", load_paddle,
      "A Paddle inference model, which is a folder or a .pdmodel, as a program.\n\n"
      "Its weights go into the scope, with `prefix` before each name. `shapes` fixes the sizes of some inputs\n"
      "or, with None, frees them. One error lists everything in the model that is not supported. With\n"
      "`keep_narrow`, bfloat16 and float16 weights keep their types.");
  module.def("inline", apply_model, "model"_a, "inputs"_a, "outputs"_a = nb::none(),
             nb::sig("def inline(model: refluent.Program, inputs: refluent.typing.Operand | "
                     "collections.abc.Sequence[refluent.typing.Operand] | dict[typing.Any, typing.Any], outputs: "
                     "refluent.Variable | str | collections.abc.Sequence[refluent.Variable | str] | None = None) -> "
                     "list[refluent.Variable]"),
             "Applies a program to values of another, and gives its outputs there, or else the values in `outputs`.\n\n"
             "`inputs` has a value for each of the model's inputs, or is a dictionary by name, which may also replace\n"
             "values inside the model. The parameters that are needed join the other program, and share their values\n"
             "through the scope.");
  module.def("supported_ops", ops_of, "format"_a, nb::sig("def supported_ops(format: str) -> dict[str, str]"),
             "Each op that the importer for \"onnx\" or \"paddle\" takes, with the attributes that it may have.");
}

}  // namespace refluent::python
