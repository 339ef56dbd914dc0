// Turns Python's values into the C++ API's, and back.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/axes.h"
#include "program/builder.h"

namespace refluent::python {

namespace nb = nanobind;

/// The variable that a Python object holds, or null.
const Variable* as_variable(nb::handle object);
/// A value has one Python object at a time, so that `is` and dictionaries work although `==` builds an op.
nb::object to_python(const Variable& variable);

/// The program of the innermost `with` block that this thread, or this task of asyncio, is in.
std::optional<Program> open_program();
void enter_program(const Program& program);
void leave_program(const Program& program);

inline bool is_list_or_tuple(nb::handle object) { return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr()); }

/// Calls `build`, and makes every call within it name this function and place instead of its own.
nb::object attribute_to(nb::handle function, nb::handle file, int line, nb::handle build);

/// One call from Python. While it lives, ops and refusals name `function` and the caller's file and line.
class Call {
 public:
  explicit Call(std::string_view function, std::span<const nb::handle> arguments = {});
  Call(std::string_view function, std::initializer_list<nb::handle> arguments)
      : Call(function, std::span(arguments.begin(), arguments.size())) {}

  /// For a call that builds no op, and must be quick. Its refusals name no place.
  Call() = default;

  /// That of the first variable among the arguments, or else of the innermost `with` block.
  Program program() const;
  /// That program's default type, or float32 if there is no program.
  DType default_dtype() const;
  /// The widest type among the arguments that are variables with a float type of their own.
  std::optional<DType> float_type() const { return float_type_; }

  /// Whether a variable among the arguments is unsigned, so that an unsigned array beside it should stay so.
  bool has_unsigned() const { return has_unsigned_; }

  /// Converts an argument. Errors name it as `parameter`.
  template <typename T>
  T get(nb::handle value, std::string_view parameter) const;

 private:
  void note_variables(nb::handle argument, int depth);

  std::optional<ir::Site> site_;
  std::optional<Program> program_;
  std::optional<DType> float_type_;
  bool has_unsigned_ = false;
};

/// A value that Python passed for a parameter.
struct Argument {
  /// Throws an `Error` such as "sum at model.py:3: axis must be an integer, not 'rows'".
  [[noreturn]] void refuse(std::string_view expected) const;
  /// The items of a list, a tuple or another iterable but a string. Anything else is refused.
  std::vector<nb::object> items(std::string_view expected) const;
  /// False for a single value: a number, a string, a variable or an array with no axes.
  bool is_sequence() const;
  Argument with(nb::handle item) const { return {item, name, call}; }

  nb::handle value;
  std::string_view name;
  const Call& call;
};

/// How to read a `T` from Python, and its annotation in a signature. Specialise it to add a type.
template <typename T>
struct Converter;

using ArraysByName = std::map<std::string, Array>;

#define REFLUENT_CONVERTER(Type, text)               \
  template <>                                        \
  struct Converter<Type> {                           \
    static Type from(const Argument& argument);      \
    static std::string annotation() { return text; } \
  }

REFLUENT_CONVERTER(bool, "bool");
REFLUENT_CONVERTER(int, "int");
REFLUENT_CONVERTER(int64_t, "int");
REFLUENT_CONVERTER(double, "float");
REFLUENT_CONVERTER(std::string, "str");
REFLUENT_CONVERTER(std::filesystem::path, "str | os.PathLike[str]");
REFLUENT_CONVERTER(DType, "numpy.typing.DTypeLike");
REFLUENT_CONVERTER(Axes, "int | collections.abc.Sequence[int] | None");
/// Shares the elements of a dense NumPy array.
REFLUENT_CONVERTER(Array, "numpy.typing.ArrayLike");
/// An array, a list or a number becomes a constant.
REFLUENT_CONVERTER(Variable, "refluent.typing.Operand");
/// Likewise, but a number stays a number.
REFLUENT_CONVERTER(Operand, "refluent.typing.Operand");
REFLUENT_CONVERTER(Size, "refluent.typing.Size");
/// One size, a sequence of them, or a vector such as `shape(x)`.
REFLUENT_CONVERTER(Sizes, "refluent.typing.Sizes");
REFLUENT_CONVERTER(Initializer, "refluent.Initializer | numpy.typing.ArrayLike | None");

/// A mapping from inputs, or their names, to arrays. None is an empty one.
REFLUENT_CONVERTER(ArraysByName, "refluent.typing.Feed | None");

#undef REFLUENT_CONVERTER

/// Left as it is, for a function that reads it in its own way.
template <>
struct Converter<Argument> {
  static Argument from(const Argument& argument) { return argument; }
  static std::string annotation() { return "typing.Any"; }
};

template <typename T>
struct Converter<std::optional<T>> {
  static std::optional<T> from(const Argument& argument) {
    if (argument.value.is_none()) return std::nullopt;
    return Converter<T>::from(argument);
  }
  static std::string annotation() { return Converter<T>::annotation() + " | None"; }
};

/// A single value stands for a list of one. So does a NumPy array, where the items are variables.
template <typename T>
struct Converter<std::vector<T>> {
  static std::vector<T> from(const Argument& argument) {
    constexpr bool kOfVariables = std::is_same_v<T, Variable> || std::is_same_v<T, std::optional<Variable>>;
    const bool is_one_array = kOfVariables && nb::hasattr(argument.value, "__array__");
    if (is_one_array || !argument.is_sequence()) return {Converter<T>::from(argument)};
    std::vector<T> values;
    for (const nb::object& item : argument.items("a list")) values.push_back(Converter<T>::from(argument.with(item)));
    return values;
  }
  static std::string annotation() {
    const std::string item = Converter<T>::annotation();
    return item + " | collections.abc.Sequence[" + item + "]";
  }
};

template <typename T>
T Call::get(nb::handle value, std::string_view parameter) const {
  return Converter<T>::from({value, parameter, *this});
}

/// The number, if the object is one of Python's or NumPy's scalars.
std::optional<Number> as_number(const Argument& argument);

/// The elements of an array. As an operand, one of uint32 or uint64 is widened instead.
Array keeping_unsigned(const Argument& argument);

/// A variable as it is. Anything else becomes a constant or a stack, of `dtype` if that is given.
Variable to_variable(const Argument& argument, std::optional<DType> dtype);

/// A NumPy array that shares the elements, and keeps them alive.
nb::object to_numpy(const Array& array);
nb::object to_numpy(DType dtype);

}  // namespace refluent::python

template <>
struct nanobind::detail::type_caster<refluent::Variable> {
  NB_TYPE_CASTER(refluent::Variable, const_name("refluent.Variable"))

  bool from_python(handle source, uint8_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const refluent::Variable* variable = refluent::python::as_variable(source);
    if (variable != nullptr) value = *variable;
    return variable != nullptr;
  }

  static handle from_cpp(const refluent::Variable& variable, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return refluent::python::to_python(variable).release();
  }
};
