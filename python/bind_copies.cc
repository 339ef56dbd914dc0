// What `pickle` and `copy` need of programs and scopes.
#include "executor/scope_contents.h"
#include "program/program_bytes.h"
#include "python/binding.h"
#include "python/narrow.h"
#include "python/running.h"

namespace refluent::python {
namespace {

ArraysByName contents_of(const Scope& scope) {
  return unlocked([&] { return execution::contents_of(scope); });
}

Scope scope_with(ArraysByName contents) {
  const Scope scope;
  for (auto& [name, array] : contents) scope.set(name, std::exchange(array, {}));
  return scope;
}

// A copy that shared the graph or the values would be the original under another name, so every copy is deep.
template <typename Class, typename Copy>
void define_copies(nb::class_<Class>& type, const Copy& copy) {
  const std::string name = nb::type_name(type).c_str();
  type.def("__copy__", copy)
      .def(
          "__deepcopy__", [copy](const Class& self, nb::handle /*memo*/) { return copy(self); },
          nb::sig(("def __deepcopy__(self, memo: object, /) -> " + name).c_str()));
}

void bind_program_copies(nb::class_<Program> type) {
  define_copies(type, [](const Program& self) { return self.clone(); });
  type.def("__getstate__",
           [](const Program& self) {
             const std::string bytes = ir::to_bytes(self);
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("__setstate__", [](Program& self, const nb::bytes& state) {
        new (&self) Program(ir::from_bytes({state.c_str(), state.size()}));
      });
}

void bind_scope_copies(nb::class_<Scope> type) {
  define_copies(type, [](const Scope& self) { return scope_with(contents_of(self)); });
  // In a tuple, since pickle may take an empty state for none, and would then make no scope.
  type.def(
          "__getstate__",
          [](const Scope& self) {
            const nb::dict arrays;
            for (const auto& [name, array] : contents_of(self)) arrays[nb::cast(name)] = to_numpy(array);
            return nb::make_tuple(arrays);
          },
          nb::sig("def __getstate__(self) -> object"))
      .def(
          "__setstate__",
          [](Scope& self, const nb::tuple& state) {
            const Call call;
            ArraysByName contents;
            for (const auto [name, array] : nb::cast<nb::dict>(state[0])) {
              contents[call.get<std::string>(name, "a scope's key")] = keeping_every_type({array, "a value", call});
            }
            new (&self) Scope(scope_with(std::move(contents)));
          },
          nb::sig("def __setstate__(self, state: object, /) -> None"));
}

}  // namespace

void bind_copies(nb::module_& module) {
  bind_program_copies(nb::borrow<nb::class_<Program>>(module.attr("Program")));
  bind_scope_copies(nb::borrow<nb::class_<Scope>>(module.attr("Scope")));
}

}  // namespace refluent::python
