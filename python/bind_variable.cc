#include <map>

#include "base/error.h"
#include "ops/ops.h"
#include "python/binding.h"

namespace refluent::python {
namespace {

/// A value, and whether the variable follows a parameter's later versions.
using Identity = std::pair<const ir::Value*, bool>;

Identity identity_of(const Variable& variable) {
  return {ir::Access::value(variable), ir::Access::follows_assignments(variable)};
}

/// The object of each variable that Python holds now. The global interpreter lock guards it, and it is never
/// destroyed, because an object may outlive the library's statics.
std::map<Identity, nb::handle>& live_objects() {
  static auto* const objects = new std::map<Identity, nb::handle>();
  return *objects;
}

/// What a `refluent.Variable` holds.
struct Held {
  explicit Held(Variable held) : variable(std::move(held)) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() { live_objects().erase(identity_of(variable)); }

  Variable variable;
};

/// `x.at`, before it is indexed.
struct Selector {
  Variable x;
};

Index to_index(const Argument& item) {
  if (item.value.is_none()) return kNewAxis;
  if (item.value.is(nb::ellipsis())) return kEllipsis;
  if (nb::isinstance<nb::slice>(item.value)) {
    const auto part = [&](const char* name) {
      return item.call.get<std::optional<Size>>(nb::getattr(item.value, name), std::string("the slice's ") + name);
    };
    return Slice{part("start"), part("stop"), part("step").value_or(1)};
  }
  if (const std::optional<Number> number = as_number(item); number && !std::holds_alternative<bool>(*number)) {
    return Converter<int64_t>::from(item);
  }
  const Variable array = Converter<Variable>::from(item);
  // NumPy takes an empty list for floats, except as an index.
  const bool is_empty_list = is_list_or_tuple(item.value) && std::ranges::count(array.shape(), 0) > 0;
  return is_empty_list ? astype(array, DType::kInt64) : array;
}

std::vector<Index> to_indices(const Call& call, nb::handle key) {
  if (!nb::isinstance<nb::tuple>(key)) return {to_index({key, "an index", call})};
  std::vector<Index> indices;
  for (const nb::handle item : key) indices.push_back(to_index({item, "an index", call}));
  return indices;
}

const Variable& held(nb::handle self) { return nb::cast<const Held&>(self).variable; }

/// False for an object of some other library's, which may then answer the operator itself.
bool is_operand(const Argument& other) {
  return as_variable(other.value) != nullptr || as_number(other) || is_list_or_tuple(other.value) ||
         nb::hasattr(other.value, "__array__");
}

using Binary = Variable (*)(const Operand&, const Operand&);

void define_operator(nb::class_<Held>& type, const std::string& method, const char* op, Binary function,
                     bool reflected) {
  const auto apply = [op, function, reflected](nb::handle self, nb::handle other) -> nb::object {
    const Call call(op, {self, other});
    const Argument argument{other, "the other operand", call};
    if (!is_operand(argument)) return nb::not_implemented();
    const Operand operand = Converter<Operand>::from(argument);
    return to_python(reflected ? function(operand, held(self)) : function(held(self), operand));
  };
  const bool is_equality = method == "__eq__" || method == "__ne__";
  const std::string other = is_equality ? "object" : "refluent.typing.Operand";
  const std::string text = "def " + method + "(self, other: " + other + ", /) -> refluent.Variable";
  type.def(method.c_str(), apply, nb::arg().none(), nb::sig(text.c_str()));
}

Variable matmul_operator(const Operand& a, const Operand& b) {
  if (a.number || b.number) ir::refuse("it cannot take a number. Use multiply");
  return matmul(a.variable, b.variable);
}

void define_operators(nb::class_<Held>& type) {
  struct Operator {
    std::string method;
    const char* op;
    Binary function;
  };
  for (const auto& [method, op, function] : std::initializer_list<Operator>{
           {"add", "add", add},
           {"sub", "subtract", subtract},
           {"mul", "multiply", multiply},
           {"truediv", "divide", divide},
           {"floordiv", "floor_divide", floor_divide},
           {"mod", "remainder", remainder},
           {"pow", "pow", pow},
           {"matmul", "matmul", matmul_operator},
           {"and", "bitwise_and", bitwise_and},
           {"or", "bitwise_or", bitwise_or},
           {"xor", "bitwise_xor", bitwise_xor},
           {"lshift", "bitwise_left_shift", bitwise_left_shift},
           {"rshift", "bitwise_right_shift", bitwise_right_shift},
       }) {
    define_operator(type, "__" + method + "__", op, function, false);
    define_operator(type, "__r" + method + "__", op, function, true);
  }
  for (const auto& [method, op, function] : std::initializer_list<Operator>{
           {"eq", "equal", equal},
           {"ne", "not_equal", not_equal},
           {"lt", "less", less},
           {"le", "less_equal", less_equal},
           {"gt", "greater", greater},
           {"ge", "greater_equal", greater_equal},
       }) {
    define_operator(type, "__" + method + "__", op, function, false);
  }
}

using Unary = Variable (*)(const Input&);

auto unary_method(const char* op, Unary function) {
  return [op, function](const Held& self) {
    const Call call(op);
    return function(self.variable);
  };
}

Variable transposed(const Input& x) {
  std::vector<int64_t> axes;
  for (int axis = x.rank() - 1; axis >= 0; --axis) axes.push_back(axis);
  return permute_dims(x, axes);
}

nb::tuple shape_of(const Held& self) {
  nb::list sizes;
  for (const int64_t size : self.variable.shape())
    sizes.append(size == kUnknown ? nb::none() : nb::object(nb::int_(size)));
  return nb::tuple(sizes);
}

std::optional<int64_t> element_count_of(const Held& self) {
  const Shape& shape = self.variable.shape();
  return std::ranges::count(shape, kUnknown) > 0 ? std::nullopt : std::optional(element_count(shape));
}

int64_t length_of(const Held& self) {
  const Shape& shape = self.variable.shape();
  if (!shape.empty() && shape[0] != kUnknown) return shape[0];
  // Python asks for a length before it iterates, and goes on only after this kind of error.
  throw nb::type_error(shape.empty() ? "a scalar has no len()"
                                     : "only a run decides this len(). Use refluent.shape(x)[0]");
}

[[noreturn]] void refuse_to_read(const char* function, const Held& self, const std::string& remedy) {
  const Call call(function);
  ir::refuse("'" + self.variable.name() + "' has no value until the program runs. " + remedy);
}

/// What Python would otherwise do in silence, or refuse without saying what to do instead.
void define_refusals(nb::class_<Held>& type) {
  constexpr const char* kFetch = "Fetch it with Executor.run, or keep to Refluent's ops";
  type.def("__bool__", [](const Held& self) -> bool {
    refuse_to_read("bool", self, "Branch with cond, loop with while_loop, select with where, and combine with & and |");
  });
  type.def("__float__", [](const Held& self) -> double { refuse_to_read("float", self, kFetch); });
  type.def(
      "__array__", [](const Held& self, const nb::args&, const nb::kwargs&) { refuse_to_read("numpy", self, kFetch); },
      nb::sig("def __array__(self, *args: object, **kwargs: object) -> typing.NoReturn"));
  type.def(
      "__setitem__",
      [](const Held&, nb::handle, nb::handle) {
        const Call call("x[...] =");
        ir::refuse("a value never changes. Make a new one with x.at[...].set(...), or update a parameter with assign");
      },
      nb::arg().none(), nb::arg().none());
  // This makes `array + variable` reach `__radd__`.
  type.attr("__array_ufunc__") = nb::none();
}

void bind_selection(nb::class_<Held>& type) {
  nb::class_<Selection> selection(type, "Selection", "Elements that `x.at[index]` selects, for making a changed copy.");
  const auto define_update = [&](const std::string& method, Variable (Selection::*update)(const Operand&) const,
                                 const char* doc) {
    const auto apply = [op = "at." + method, update](const Selection& self, nb::handle values, nb::handle name) {
      const Call call(op, {to_python(self.x)});
      return with_name(to_python((self.*update)(call.get<Operand>(values, "values"))), {name, "name", call});
    };
    const std::string text =
        "def " + method + "(self, values: refluent.typing.Operand, name: str | None = None) -> refluent.Variable";
    selection.def(method.c_str(), apply, nb::arg("values"), nb::arg("name") = nb::none(), nb::sig(text.c_str()), doc);
  };
  define_update("set", &Selection::set,
                "A copy with these values in their place. Where an index repeats, the last wins.");
  define_update("add", &Selection::add, "A copy with these values added. Where an index repeats, all are added.");
  define_update("multiply", &Selection::multiply,
                "A copy times these values. Where an index repeats, all are factors.");
  define_update("max", &Selection::max, "A copy with the greatest of each element and its values.");
  define_update("min", &Selection::min, "A copy with the least of each element and its values.");

  nb::class_<Selector>(type, "Selector", "`x.at`, which takes any index that `x` does.")
      .def(
          "__getitem__",
          [](const Selector& self, nb::handle key) {
            const Call call("at", {to_python(self.x)});
            return at(self.x, to_indices(call, key));
          },
          nb::arg().none(),
          nb::sig("def __getitem__(self, key: refluent.typing.Index, /) -> refluent.Variable.Selection"));
  type.def_prop_ro(
      "at", [](const Held& self) { return Selector{self.variable}; },
      "`x.at[index].set(values)`, `.add`, `.multiply`, `.max` and `.min` make changed copies.");
}

}  // namespace

const Variable* as_variable(nb::handle object) {
  return nb::isinstance<Held>(object) && nb::inst_ready(object) ? &nb::inst_ptr<Held>(object)->variable : nullptr;
}

nb::object to_python(const Variable& variable) {
  if (!variable.valid()) return nb::none();
  const Identity identity = identity_of(variable);
  if (const auto found = live_objects().find(identity); found != live_objects().end()) return nb::borrow(found->second);
  nb::object object = nb::inst_alloc(nb::type<Held>());
  new (nb::inst_ptr<Held>(object)) Held(variable);
  nb::inst_mark_ready(object);
  live_objects().emplace(identity, object);
  return object;
}

void bind_variable(nb::module_& module) {
  nb::class_<Held> type(module, "Variable",
                        "A value in a program. It has a type, but no elements until the program runs.", nb::is_final());
  type.def_prop_ro(
          "name", [](const Held& self) { return self.variable.name(); }, "The name that fetches it.")
      .def_prop_ro(
          "dtype", [](const Held& self) { return to_numpy(self.variable.dtype()); },
          nb::sig("def dtype(self) -> numpy.dtype[typing.Any]"), "The type of its elements.")
      .def_prop_ro("shape", shape_of, nb::sig("def shape(self) -> tuple[typing.Any, ...]"),
                   "Its sizes, with None for one that only a run decides. `refluent.shape` gives those too.")
      .def_prop_ro(
          "ndim", [](const Held& self) { return self.variable.rank(); }, "The number of axes.")
      .def_prop_ro("size", element_count_of, "The number of elements, if it is known.")
      .def_prop_ro(
          "program", [](const Held& self) { return self.variable.program(); }, "The program that it is in.")
      .def_prop_ro("is_parameter", [](const Held& self) { return self.variable.is_parameter(); })
      .def_prop_rw(
          "trainable", [](const Held& self) { return self.variable.trainable(); },
          [](const Held& self, bool trainable) {
            const Call call("trainable");
            self.variable.set_trainable(trainable);
          },
          "Whether `minimize` trains this parameter unless told which to train.")
      .def_prop_ro("T", unary_method("permute_dims", transposed), "The array with its axes reversed.")
      .def_prop_ro("mT", unary_method("matrix_transpose", matrix_transpose),
                   "The array with its last two axes swapped.")
      .def("__neg__", unary_method("negative", negative))
      .def("__pos__", unary_method("positive", positive))
      .def("__abs__", unary_method("abs", abs))
      .def("__invert__", unary_method("bitwise_invert", bitwise_invert))
      .def(
          "__getitem__",
          [](nb::handle self, nb::handle key) {
            const Call call("index", {self});
            return index(held(self), to_indices(call, key));
          },
          nb::arg().none(), nb::sig("def __getitem__(self, key: refluent.typing.Index, /) -> refluent.Variable"))
      .def(
          "__iter__",
          [](const Held& self) {
            const Call call("iter");
            return nb::iter(nb::cast(unstack(self.variable)));
          },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[refluent.Variable]"))
      .def("__len__", length_of)
      .def("__hash__", [](const Held& self) { return reinterpret_cast<intptr_t>(identity_of(self.variable).first); })
      .def("__repr__", [](const Held& self) {
        const Variable& x = self.variable;
        return "<Variable '" + x.name() + "': " + to_string(x.dtype()) + " " + to_string(x.shape()) + ">";
      });
  define_operators(type);
  define_refusals(type);
  bind_selection(type);
}

}  // namespace refluent::python
