#include "base/error.h"
#include "python/binding.h"

namespace refluent::python {
namespace {

/// None and -1 are sizes that only a run decides.
Shape declared_shape(const Argument& shape) {
  if (shape.value.is_none()) shape.refuse("a list with a size for each axis");
  Shape sizes;
  for (const auto& size : Converter<std::vector<std::optional<int64_t>>>::from(shape))
    sizes.push_back(size.value_or(kUnknown));
  return sizes;
}

std::filesystem::path to_path(nb::handle path, const char* function) {
  return Call(function).get<std::filesystem::path>(path, "path");
}

void bind_program_class(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Program>(module, "Program", "A graph of ops. Within `with program:`, new inputs and constants go to it.")
      .def(
          "__init__",
          [](Program* self, const std::string& name, int64_t seed, nb::handle default_dtype) {
            const DType dtype = Call("Program").get<DType>(default_dtype, "default_dtype");
            new (self) Program({.name = name, .seed = seed, .default_dtype = dtype});
          },
          "name"_a = "main", "seed"_a = 0, "default_dtype"_a = "float32",
          nb::sig("def __init__(self, name: str = 'main', seed: int = 0, "
                  "default_dtype: numpy.typing.DTypeLike = 'float32') -> None"),
          "The seed decides initial values and random draws. `default_dtype` is the type of floats that are given "
          "none.")
      .def(
          "__enter__",
          [](nb::pointer_and_handle<Program> self) {
            enter_program(*self.p);
            return self.h;
          },
          nb::sig("def __enter__(self) -> refluent.Program"))
      .def(
          "__exit__", [](const Program& self, const nb::args& /*exception*/) { leave_program(self); },
          nb::sig("def __exit__(self, *exception: object) -> None"))
      .def_prop_ro("name", &Program::name)
      .def_prop_ro("seed", &Program::seed)
      .def_prop_ro(
          "default_dtype", [](const Program& self) { return to_numpy(self.default_dtype()); },
          nb::sig("def default_dtype(self) -> numpy.dtype[typing.Any]"), "The type of floats that are given none.")
      .def_prop_ro("inputs", &Program::inputs, "The inputs, in the order that they were declared.")
      .def_prop_ro("parameters", &Program::parameters, "Every parameter but the optimizers' state.")
      .def_prop_rw(
          "outputs", &Program::outputs,
          [](const Program& self, const Variables& outputs) {
            const Call call("outputs");
            self.set_outputs(outputs);
          },
          "The values that the program is for. There are none until they are set.")
      .def("var", &Program::var, "name"_a, "The variable with this name, which may end in \"@GRAD\".")
      .def(
          "clone", [](const Program& self, bool for_test) { return self.clone({.for_test = for_test}); },
          "for_test"_a = false,
          "A copy, from which this program's variables can also be fetched.\n\n"
          "A test clone drops updates and dropout, and gives batch norm its running statistics.")
      .def(
          "save", [](const Program& self, nb::handle path) { self.save(to_path(path, "save")); }, "path"_a,
          nb::sig("def save(self, path: str | os.PathLike[str]) -> None"),
          "Writes text if the name ends in \".pbtxt\", and binary if not.")
      .def_static(
          "load", [](nb::handle path) { return Program::load(to_path(path, "load")); }, "path"_a,
          nb::sig("def load(path: str | os.PathLike[str]) -> refluent.Program"), "Reads a file that `save` wrote.")
      .def(
          "__eq__", [](const Program& self, const Program& other) { return self == other; }, nb::is_operator(),
          nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__hash__", [](const Program& self) { return ir::Access::graph(self)->identity; })
      .def("__str__", [](const Program& self) { return to_string(self); })
      .def("__repr__", [](const Program& self) { return "<Program '" + self.name() + "'>"; });
}

}  // namespace

void bind_program(nb::module_& module) {
  open_program();  // It imports a module, which another thread must not come upon half done.
  bind_program_class(module);
  const nb::class_<Initializer> initializer(module, "Initializer",
                                            "A rule for a parameter's first value, as `refluent.init` makes.");
  for (const ir::DTypeTraits& type : ir::kDTypes) {
    // The package finds that one on first use, since it takes an import.
    if (type.dtype != DType::kBFloat16) module.attr(to_string(type.dtype).c_str()) = to_numpy(type.dtype);
  }

  define_function(module, "data",
                  "name, shape: collections.abc.Sequence[int | None], dtype: numpy.typing.DTypeLike | None = None",
                  "Declares an input, which a run feeds. A size of -1 or None is one that only the run decides.",
                  [](const Call& call, const std::string& name, const Argument& shape, DType dtype) {
                    return call.program().data(name, declared_shape(shape), dtype);
                  });
  define_function(
      module, "parameter",
      "name, shape: collections.abc.Sequence[int], dtype: numpy.typing.DTypeLike | None = None, init=None, "
      "trainable=True",
      "Declares a value that lives in the scope.\n\n"
      "`init` is a rule from `refluent.init`, an array or a number. By default a float matrix or filter is\n"
      "Xavier uniform, and anything else is zeros.",
      [](const Call& call, const std::string& name, const Argument& shape, DType dtype, const Initializer& init,
         bool trainable) {
        return call.program().parameter(name, declared_shape(shape),
                                        {.dtype = dtype, .init = init, .trainable = trainable});
      });
  define_op(module, "assign", "parameter: refluent.Variable, value",
            "Makes a new version of a parameter. Ops built later read that version, and a run stores the last.",
            [](const Variable& parameter, const Operand& value) { return assign(parameter, value); });
}

}  // namespace refluent::python
