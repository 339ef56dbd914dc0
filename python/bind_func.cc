// What `refluent.func` is written on. None of it is public: refluent/_core.pyi declares it for that module alone.
#include "base/error.h"
#include "control_flow/block_builder.h"
#include "ops/autocast.h"
#include "python/binding.h"
#include "python/narrow.h"
#include "python/running.h"
#include "python/trees.h"
#include "transforms/forward.h"
#include "transforms/jacobian.h"
#include "transforms/members.h"
#include "transforms/tangents.h"

namespace refluent::python {
namespace {

using nb::literals::operator""_a;

/// A traced function, for one signature of its arguments. The structure of its results is kept beside it, where
/// Python's collector can see the classes in that.
struct Compiled {
  nb::object run(std::vector<Array> arrays, const nb::tuple& structure) const {
    Feed feed;
    for (size_t i = 0; i < arrays.size(); ++i) feed.emplace(names.at(i), std::move(arrays[i]));
    const std::vector<Fetched> results =
        unlocked([&] { return runner.executor.run(program, feed, fetches, runner.scope); });
    auto next = results.begin();
    return unflatten(structure, [&] { return to_numpy(*next++); });
  }

  Runner runner;
  Program program;
  std::vector<std::string> names;
  std::vector<Fetch> fetches;
};

Array to_array(nb::handle leaf, std::string_view name) {
  if (PyFloat_CheckExact(leaf.ptr())) return Array::scalar(PyFloat_AsDouble(leaf.ptr()));
  if (PyLong_CheckExact(leaf.ptr())) return Array::scalar(Call().get<int64_t>(leaf, name));
  return keeping_unsigned({leaf, name, Call()});
}

// All of a call that has been traced before, since that must take only microseconds. It gives NotImplemented inside a
// program.
nb::object call_compiled(const nb::dict& cache, nb::handle arguments, nb::handle compile) {
  static const nb::handle kDType = PyUnicode_InternFromString("dtype");
  if (open_program()) return nb::not_implemented();
  std::vector<nb::object> leaves;
  nb::list tokens;
  flatten(arguments, leaves, tokens);
  if (std::ranges::any_of(leaves, as_variable)) return nb::not_implemented();
  std::vector<Array> arrays;
  std::vector<int64_t> types = {static_cast<int64_t>(Autocast::current().value_or(DType::kFloat32))};
  for (const nb::object& leaf : leaves) {
    try {
      arrays.push_back(to_array(leaf, "an argument"));
    } catch (const Error&) {
      compile(arguments, nb::none());  // It refuses too, and knows the argument's name.
      throw;
    }
    // Python's numbers have no type of their own, and an importer may ask what a narrow array was before it was
    // widened.
    const Array& array = arrays.back();
    const bool is_number = PyFloat_CheckExact(leaf.ptr()) || PyLong_CheckExact(leaf.ptr());
    if (size_of(array.dtype()) == 4) tokens.append(nb::getattr(leaf, kDType, nb::none()));
    types.insert(types.end(), {(2 * static_cast<int>(array.dtype())) + (is_number ? 1 : 0), array.rank()});
    types.insert(types.end(), array.shape().begin(), array.shape().end());
  }
  tokens.append(nb::bytes(types.data(), types.size() * sizeof(int64_t)));
  const nb::tuple key(tokens);
  nb::object compiled = nb::borrow(PyDict_GetItemWithError(cache.ptr(), key.ptr()));
  if (PyErr_Occurred() != nullptr) {
    const nb::python_error error;
    ir::refuse(std::string("static arguments and a container's details must be hashable, and comparable: ") +
               nb::str(error.value()).c_str());
  }
  if (!compiled.is_valid()) compiled = compile(arguments, key);
  return nb::cast<const Compiled&>(compiled[0]).run(std::move(arrays), nb::borrow<nb::tuple>(compiled[1]));
}

void bind_compiled(nb::module_& module) {
  nb::class_<Compiled>(module, "_Compiled")
      .def(
          "__init__",
          [](Compiled* self, const Runner& runner, const Scope& scope, const Program& program,
             const Variables& inputs) {
            const Variables outputs = program.outputs();
            new (self) Compiled{{runner.executor, scope}, program, {}, {outputs.begin(), outputs.end()}};
            for (const Variable& input : inputs) self->names.push_back(input.name());
          },
          "executor"_a, "scope"_a, "program"_a, "inputs"_a)
      .def("run", [](const Compiled& self, const nb::list& leaves, const nb::tuple& structure) {
        std::vector<Array> arrays;
        for (const nb::handle leaf : leaves) arrays.push_back(to_array(leaf, "an argument"));
        return self.run(std::move(arrays), structure);
      });
  module.def("_call_compiled", call_compiled);
  module.def("_type_of", [](nb::handle leaf, const std::string& name) {
    const Array array = to_array(leaf, name);
    return nb::make_tuple(array.shape(), to_numpy(array.dtype()));
  });
}

void bind_trees(nb::module_& module) {
  module.attr("_containers") = registered_containers();
  module.def(
      "_open",
      [](nb::handle node) -> nb::object {
        const std::optional<Container> container = open_container(node);
        return container ? nb::make_tuple(container->children, container->details) : nb::none();
      },
      "node"_a.none());
  module.def(
      "_flatten",
      [](nb::handle tree) {
        std::vector<nb::object> leaves;
        nb::list tokens;
        flatten(tree, leaves, tokens);
        return nb::make_tuple(leaves, nb::tuple(tokens));
      },
      "tree"_a.none());
  module.def("_unflatten", [](const nb::tuple& tokens, const nb::list& leaves) {
    size_t next = 0;
    return unflatten(tokens, [&] { return nb::object(leaves[next++]); });
  });
}

void bind_transforms(nb::module_& module) {
  module.def("_open_program", open_program);
  // If the function raises an exception, all that it built is taken back.
  module.def("_whole_or_not_at_all", [](nb::handle function) {
    const Call call("a transform");
    return ir::call_user(function);
  });
  module.def("_as_one_op", [](const Program& program, nb::handle function) {
    const Call call("function");
    return ir::as_one_op(program, [&] { return nb::cast<Variables>(ir::call_user(function)); });
  });
  module.def(
      "_vmap",
      [](const Program& program, nb::handle function, const Variables& arguments, nb::handle in_axes, nb::handle size) {
        const Call call("vmap");
        using MappedAxes = std::vector<std::optional<int>>;
        VmapOptions options{.in_axes = call.get<MappedAxes>(in_axes, "each of in_axes"),
                            .axis_size = call.get<std::optional<Size>>(size, "axis_size")};
        const auto mapped = [&, source = ir::Site::current()](const Variables& members) {
          const nb::object returned = function(members);
          const ir::Site site(source);
          options.out_axes = call.get<MappedAxes>(returned[1], "each of out_axes");
          return nb::cast<Variables>(returned[0]);
        };
        return ir::map_members(program, mapped, arguments, options);
      },
      "program"_a, "function"_a, "arguments"_a, "in_axes"_a, "size"_a.none());
  module.def("_push_forward",
             [](const Variables& targets, const Variables& inputs, const Variables& tangents, bool allow_unused) {
               const Call call("jvp");
               const ValuesAndTangents pushed = ir::values_and_tangents(targets, inputs, tangents, allow_unused);
               return nb::make_tuple(pushed.values, pushed.tangents);
             });
  module.def("_jacobians",
             [](const std::string& name, const Variables& targets, const Variables& inputs, bool allow_unused) {
               const Call call(name);
               const Mode mode = name == "jacfwd" ? Mode::kForward : name == "jacrev" ? Mode::kReverse : Mode::kCheaper;
               return jacobians(targets, inputs, {.mode = mode, .allow_unused = allow_unused});
             });
  module.def("_at", attribute_to);
  module.def("_name", [](const Variable& x, const std::string& name) { x.named(name); });
  module.def("_refuse", [](const std::string& name, const std::string& reason) {
    const Call call(name);
    ir::refuse(reason);
  });
}

}  // namespace

void bind_func(nb::module_& module) {
  bind_compiled(module);
  bind_trees(module);
  bind_narrow(module);
  bind_transforms(module);
}

}  // namespace refluent::python
