#include "python/arguments.h"

#include <algorithm>
#include <utility>

#include "base/convert.h"
#include "base/error.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/manipulation.h"
#include "ops/support.h"
#include "program/weak_types.h"
#include "python/device_arrays.h"
#include "python/narrow.h"

namespace refluent::python {
namespace {

/// Deeper lists are no array, and a list that holds itself has no end.
constexpr int kMaxNesting = kMaxRank;

/// What calls name instead of their callers, while an importer builds for its user.
thread_local const ir::Source* attributed = nullptr;

/// Text for a message. A lone surrogate, which UTF-8 cannot hold, is escaped.
std::string printable(nb::handle text) { return nb::bytes(text.attr("encode")("utf-8", "backslashreplace")).c_str(); }

std::string describe(nb::handle value) {
  constexpr size_t kLongest = 60;
  const nb::str text = nb::repr(value);
  return nb::len(text) <= kLongest ? printable(text) : "this " + printable(value.type().attr("__name__"));
}

bool is_numpy(nb::handle value, const char* type) {
  return nb::isinstance(value, nb::module_::import_("numpy").attr(type));
}

/// The innermost frame that is not in the package's own Python, or None.
nb::object users_frame() {
  const auto is_ours = [](nb::handle globals) {
    PyObject* package = PyDict_GetItemString(globals.ptr(), "__package__");
    if (package == nullptr || !PyUnicode_Check(package)) return false;
    return PyUnicode_CompareWithASCIIString(package, "refluent") == 0 || printable(package).starts_with("refluent._");
  };
  nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  if (!frame.is_valid()) return nb::none();
  if (!is_ours(PyEval_GetGlobals())) return frame;
  while (!frame.is_none() && is_ours(nb::getattr(frame, "f_globals"))) frame = frame.attr("f_back");
  return frame;
}

bool holds_variable(nb::handle value, int depth = 0) {
  if (as_variable(value) != nullptr) return true;
  if (depth == kMaxNesting || !is_list_or_tuple(value)) return false;
  for (const nb::handle item : value) {
    if (holds_variable(item, depth + 1)) return true;
  }
  return false;
}

/// A list that mixes variables and numbers, as one array.
Variable stack_items(const Argument& argument, std::optional<DType> asked, int depth) {
  if (depth == kMaxNesting) argument.refuse("a list with fewer levels");
  std::vector<Operand> operands;
  for (const nb::object& item : argument.items("a list")) {
    const bool nests = is_list_or_tuple(item) && holds_variable(item);
    operands.push_back(nests ? stack_items(argument.with(item), asked, depth + 1)
                             : Converter<Operand>::from(argument.with(item)));
  }
  const Program program = argument.call.program();
  const Promotion type = promotion(program, operands);
  Variables parts;
  for (const Operand& part : operands) {
    parts.push_back(asked ? astype(cast(program, part, *asked), *asked) : cast(program, part, type));
  }
  return stack(parts);
}

/// A context variable, which holds a tuple of the open programs with the innermost last.
nb::handle open_programs() {
  static const nb::handle kVariable =
      nb::module_::import_("contextvars").attr("ContextVar")("programs", nb::arg("default") = nb::tuple()).release();
  return kVariable;
}

nb::tuple open_now() {
  static const nb::handle kGet = nb::object(open_programs().attr("get")).release();
  return nb::borrow<nb::tuple>(kGet());
}

}  // namespace

std::optional<Program> open_program() {
  const nb::tuple open = open_now();
  return open.empty() ? std::nullopt : std::optional(nb::cast<Program>(open[open.size() - 1]));
}

void enter_program(const Program& program) { open_programs().attr("set")(open_now() + nb::make_tuple(program)); }

void leave_program(const Program& program) {
  // Generators can leave their blocks out of order.
  nb::list open{nb::handle(open_now())};
  for (size_t i = open.size(); i-- > 0;) {
    if (nb::cast<Program>(open[i]) != program) continue;
    nb::del(open[i]);
    open_programs().attr("set")(nb::tuple(nb::handle(open)));
    return;
  }
}

nb::object attribute_to(nb::handle function, nb::handle file, int line, nb::handle build) {
  const ir::Source source{printable(function), printable(file), std::max(line, 0)};
  const auto restore = [](const ir::Source* const* outer) { attributed = *outer; };
  const ir::Source* const outer = std::exchange(attributed, &source);
  const std::unique_ptr<const ir::Source* const, decltype(restore)> guard(&outer);
  return build();
}

Call::Call(std::string_view function, std::span<const nb::handle> arguments) {
  if (attributed != nullptr) {
    site_.emplace(attributed->function, attributed->file, attributed->line);
  } else if (const nb::object caller = users_frame(); !caller.is_none()) {
    auto* frame = reinterpret_cast<PyFrameObject*>(caller.ptr());
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    site_.emplace(function, printable(code.attr("co_filename")), std::max(PyFrame_GetLineNumber(frame), 0));
  } else {
    site_.emplace(function, "<python>", 0);
  }
  for (const nb::handle argument : arguments) note_variables(argument, 0);
}

void Call::note_variables(nb::handle argument, int depth) {
  constexpr int kDeepest = 3;
  if (const Variable* variable = as_variable(argument)) {
    if (!program_) program_ = variable->program();
    has_unsigned_ |= is_unsigned(variable->dtype());
    if (is_float(variable->dtype()) && !ir::is_weak(*variable)) {
      float_type_ = ir::promote(float_type_.value_or(variable->dtype()), variable->dtype());
    }
  } else if (depth < kDeepest && is_list_or_tuple(argument)) {
    for (const nb::handle item : argument) note_variables(item, depth + 1);
  }
}

Program Call::program() const {
  if (program_) return *program_;
  const std::optional<Program> open = open_program();
  if (!open) ir::refuse("no program is open. Call it inside `with refluent.Program() as program:`");
  return *open;
}

DType Call::default_dtype() const { return program_ || open_program() ? program().default_dtype() : DType::kFloat32; }

void Argument::refuse(std::string_view expected) const {
  ir::refuse(std::string(name) + " must be " + std::string(expected) + ", not " + describe(value));
}

bool Argument::is_sequence() const {
  if (is_list_or_tuple(value)) return true;
  if (as_variable(value) != nullptr || nb::isinstance<nb::str>(value) || nb::isinstance<nb::bytes>(value)) return false;
  return nb::hasattr(value, "__iter__") && !nb::getattr(value, "ndim", nb::none()).equal(nb::int_(0));
}

std::vector<nb::object> Argument::items(std::string_view expected) const {
  if (!is_sequence()) refuse(expected);
  std::vector<nb::object> objects;
  for (const nb::handle item : value) objects.push_back(nb::borrow(item));
  return objects;
}

std::optional<Number> as_number(const Argument& argument) {
  PyObject* object = argument.value.ptr();
  if (PyBool_Check(object)) return object == Py_True;
  if (PyFloat_Check(object)) return PyFloat_AsDouble(object);
  if (PyLong_Check(object)) return Converter<int64_t>::from(argument);
  if (as_variable(argument.value) != nullptr) return std::nullopt;
  if (is_numpy(argument.value, "bool_")) return PyObject_IsTrue(object) == 1;
  if (is_numpy(argument.value, "integer")) return Converter<int64_t>::from(argument);
  if (is_numpy(argument.value, "floating")) return PyFloat_AsDouble(object);
  return std::nullopt;
}

bool Converter<bool>::from(const Argument& argument) {
  const std::optional<Number> number = as_number(argument);
  if (number == Number(true) || number == Number(int64_t{1})) return true;
  if (number == Number(false) || number == Number(int64_t{0})) return false;
  argument.refuse("True or False");
}

int64_t Converter<int64_t>::from(const Argument& argument) {
  const nb::object integer = nb::steal(PyNumber_Index(argument.value.ptr()));
  if (!integer.is_valid()) {
    PyErr_Clear();
    argument.refuse("an integer");
  }
  int overflow = 0;
  const int64_t result = PyLong_AsLongLongAndOverflow(integer.ptr(), &overflow);
  if (overflow != 0) argument.refuse("within the range of int64");
  return result;
}

int Converter<int>::from(const Argument& argument) {
  const int64_t wide = Converter<int64_t>::from(argument);
  if (!std::in_range<int>(wide)) argument.refuse("within the range of int32");
  return static_cast<int>(wide);
}

double Converter<double>::from(const Argument& argument) {
  const double number = PyFloat_AsDouble(argument.value.ptr());
  if (PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    argument.refuse("a number");
  }
  return number;
}

std::string Converter<std::string>::from(const Argument& argument) {
  std::string text;
  if (!nb::isinstance<nb::str>(argument.value)) argument.refuse("a string");
  if (!nb::try_cast(argument.value, text)) argument.refuse("valid Unicode");
  return text;
}

std::filesystem::path Converter<std::filesystem::path>::from(const Argument& argument) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(argument.value.ptr(), static_cast<void*>(&encoded)) == 0) {
    PyErr_Clear();
    argument.refuse("a path");
  }
  return nb::steal<nb::bytes>(encoded).c_str();
}

Axes Converter<Axes>::from(const Argument& argument) {
  return argument.value.is_none() ? Axes() : Axes(Converter<std::vector<int64_t>>::from(argument));
}

Variable to_variable(const Argument& argument, std::optional<DType> dtype) {
  if (const Variable* variable = as_variable(argument.value)) return *variable;
  if (argument.value.is_none()) argument.refuse("a variable, an array or a number");
  if (holds_variable(argument.value)) return stack_items(argument, dtype, 0);
  const bool may_be_unsigned = dtype ? is_unsigned(*dtype) : argument.call.has_unsigned();
  const Array array = may_be_unsigned ? keeping_unsigned(argument) : Converter<Array>::from(argument);
  // Python's own numbers have no element type, alone or in lists.
  const bool untyped = !nb::hasattr(argument.value, "dtype");
  if (untyped && !dtype && is_float(array.dtype())) {
    dtype = argument.call.float_type();
    // Beside float64 they have all their digits already.
    if (dtype != DType::kFloat64) {
      return ir::weak_constant(argument.call.program(), array,
                               ir::widened(dtype.value_or(argument.call.default_dtype())));
    }
  }
  // Beside a variable of its own type, a narrow array stays so.
  if (!dtype && array.dtype() == DType::kFloat32 && is_narrow(argument.call.float_type().value_or(array.dtype())))
    dtype = keeping_every_type(argument).dtype();
  const Array converted = array.astype(dtype.value_or(array.dtype()));
  if (untyped && is_integer(array.dtype()) && is_integer(converted.dtype()) && !ir::holds(converted.dtype(), array))
    argument.refuse("within the range of " + to_string(converted.dtype()));
  return argument.call.program().constant(converted);
}

Variable Converter<Variable>::from(const Argument& argument) { return to_variable(argument, std::nullopt); }

Operand Converter<Operand>::from(const Argument& argument) {
  if (const std::optional<Number> number = as_number(argument)) return *number;
  return Converter<Variable>::from(argument);
}

Size Converter<Size>::from(const Argument& argument) {
  if (const Variable* variable = as_variable(argument.value)) return *variable;
  if (argument.value.is_none()) {
    ir::refuse(std::string(argument.name) +
               " holds None. For a size that only a run decides, use refluent.shape(x)[axis]");
  }
  return Converter<int64_t>::from(argument);
}

Sizes Converter<Sizes>::from(const Argument& argument) {
  Sizes sizes;
  if (const Variable* vector = as_variable(argument.value); vector != nullptr && vector->rank() == 1) {
    const int64_t count = vector->shape()[0];
    if (count == kUnknown || count > static_cast<int64_t>(kMaxRank))
      argument.refuse("a vector with one size for each axis");
    for (int64_t i = 0; i < count; ++i) sizes.emplace_back(index(*vector, {i}));
  } else if (argument.is_sequence()) {
    for (const nb::object& item : argument.items("sizes")) sizes.push_back(Converter<Size>::from(argument.with(item)));
  } else {
    sizes.push_back(Converter<Size>::from(argument));
  }
  return sizes;
}

ArraysByName Converter<ArraysByName>::from(const Argument& argument) { return feed_of(argument, keeping_every_type); }

ArraysByName feed_of(const Argument& argument, const std::function<Array(const Argument&)>& convert) {
  ArraysByName arrays;
  if (argument.value.is_none()) return arrays;
  const bool is_dict = nb::isinstance<nb::dict>(argument.value);
  if (!is_dict && !nb::hasattr(argument.value, "keys")) argument.refuse("a dictionary of arrays by input name");
  const auto items =
      nb::borrow<nb::dict>(is_dict ? nb::borrow(argument.value) : nb::handle(&PyDict_Type)(argument.value));
  for (const auto [key, value] : items) {
    const Variable* input = as_variable(key);
    const std::string name =
        input != nullptr ? input->name() : argument.call.get<std::string>(key, "each key of the feed");
    if (!arrays.emplace(name, convert({value, "the feed for '" + name + "'", argument.call})).second) {
      throw Error("'" + name + "' is fed twice: by its name, and by its variable");
    }
  }
  return arrays;
}

Initializer Converter<Initializer>::from(const Argument& argument) {
  if (argument.value.is_none()) return {};
  if (nb::isinstance<Initializer>(argument.value)) return nb::cast<Initializer>(argument.value);
  return Converter<Array>::from(argument).copy();
}

}  // namespace refluent::python
