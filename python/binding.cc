#include "python/binding.h"

#include <algorithm>
#include <stdexcept>

namespace refluent::python {
namespace {

struct Parameter {
  std::string name;
  nb::object default_value;  // Null if there is none.
  bool variadic = false;
};

/// A Python signature, and the rules that match a call's arguments to it.
class Signature {
 public:
  Signature(std::string function, std::string_view parameters, const std::vector<std::string>& annotations);

  const std::string& function() const { return function_; }
  const std::string& text() const { return text_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }

  /// A value for each parameter. A mismatch is a TypeError, as for any Python function.
  std::vector<nb::object> bind(const nb::args& positional, const nb::kwargs& keywords) const;

 private:
  void add(std::string_view declaration, const std::vector<std::string>& annotations);
  [[noreturn]] void mismatch(const std::string& reason) const;

  std::string function_;
  std::string text_;
  std::vector<Parameter> parameters_;
  std::optional<size_t> first_keyword_only_;
};

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

/// Removes and returns what follows `separator`, if it is there.
std::string cut_after(std::string_view& text, std::string_view separator) {
  const size_t place = text.find(separator);
  if (place == std::string_view::npos) return "";
  const std::string_view rest = trimmed(text.substr(place + separator.size()));
  text = trimmed(text.substr(0, place));
  return std::string(rest);
}

/// Splits at the commas that are outside brackets.
std::vector<std::string_view> declarations_in(std::string_view text) {
  std::vector<std::string_view> parts;
  size_t start = 0;
  int depth = 0;
  for (size_t i = 0; i <= text.size(); ++i) {
    const char c = i < text.size() ? text[i] : ',';
    if (c == '(' || c == '[') ++depth;
    if (c == ')' || c == ']') --depth;
    if (c != ',' || depth != 0) continue;
    if (i > start) parts.push_back(trimmed(text.substr(start, i - start)));
    start = i + 1;
  }
  return parts;
}

Signature::Signature(std::string function, std::string_view parameters, const std::vector<std::string>& annotations)
    : function_(std::move(function)) {
  const std::string result = cut_after(parameters, "->");
  for (const std::string_view declaration : declarations_in(parameters)) add(declaration, annotations);
  if (parameters_.size() + 1 != annotations.size()) {
    throw std::logic_error("the Python and C++ parameters of " + function_ + " differ in number");
  }
  text_ = "(" + text_ + ") -> " + (result.empty() ? annotations.back() : result);
}

void Signature::add(std::string_view declaration, const std::vector<std::string>& annotations) {
  const bool starred = declaration.starts_with('*');
  if (declaration == "*" && first_keyword_only_) return;
  if (!text_.empty()) text_ += ", ";
  if (starred) {
    text_ += '*';
    declaration.remove_prefix(1);
    first_keyword_only_ = parameters_.size();
    if (declaration.empty()) return;
  }
  const std::string default_text = cut_after(declaration, "=");
  const std::string annotation = cut_after(declaration, ":");
  Parameter parameter{.name = std::string(declaration), .variadic = starred};
  text_ += parameter.name + ": " + (annotation.empty() ? annotations.at(parameters_.size()) : annotation);
  if (!default_text.empty()) {
    text_ += " = " + default_text;
    parameter.default_value = nb::module_::import_("ast").attr("literal_eval")(default_text);
  }
  parameters_.push_back(std::move(parameter));
}

void Signature::mismatch(const std::string& reason) const {
  throw nb::type_error((function_ + "() " + reason).c_str());
}

std::vector<nb::object> Signature::bind(const nb::args& positional, const nb::kwargs& keywords) const {
  std::vector<nb::object> values(parameters_.size());
  const size_t limit = first_keyword_only_.value_or(parameters_.size());
  for (size_t i = 0; i < std::min(limit, positional.size()); ++i) values[i] = positional[i];
  if (limit < parameters_.size() && parameters_[limit].variadic) {
    values[limit] = nb::steal(PyTuple_GetSlice(positional.ptr(), static_cast<Py_ssize_t>(limit), PY_SSIZE_T_MAX));
  } else if (positional.size() > limit) {
    mismatch("takes at most " + std::to_string(limit) + " positional arguments, but got " +
             std::to_string(positional.size()));
  }
  for (const auto [key, value] : keywords) {
    const std::string name = nb::str(key).c_str();
    const auto parameter = std::ranges::find(parameters_, name, &Parameter::name);
    if (parameter == parameters_.end()) mismatch("has no parameter '" + name + "'. It takes " + text_);
    nb::object& slot = values[parameter - parameters_.begin()];
    if (slot.is_valid()) mismatch("got two values for '" + name + "'");
    slot = nb::borrow(value);
  }
  for (size_t i = 0; i < values.size(); ++i) {
    if (!values[i].is_valid()) values[i] = parameters_[i].default_value;
    if (!values[i].is_valid()) mismatch("needs a value for '" + parameters_[i].name + "'");
  }
  return values;
}

void collect_variables(nb::handle result, Variables& variables) {
  if (const Variable* variable = as_variable(result)) {
    variables.push_back(*variable);
  } else if (is_list_or_tuple(result)) {
    for (const nb::handle item : result) collect_variables(item, variables);
  }
}

}  // namespace

void define(nb::handle module, const char* name, std::string_view parameters, const char* doc, bool takes_name,
            Implementation implementation) {
  std::string declarations(parameters);
  if (takes_name) {
    declarations.insert(std::min(declarations.find("->"), declarations.size()), ", *, name=None ");
    implementation.annotations.insert(implementation.annotations.end() - 1, "refluent.typing.Name");
  }
  const Signature signature(name, declarations, implementation.annotations);
  const auto dispatch = [signature, takes_name, run = std::move(implementation.run)](const nb::args& positional,
                                                                                     const nb::kwargs& keywords) {
    const std::vector<nb::object> values = signature.bind(positional, keywords);
    const Call call(signature.function(), std::vector<nb::handle>(values.begin(), values.end()));
    std::vector<Argument> arguments;
    for (size_t i = 0; i < values.size(); ++i) arguments.push_back({values[i], signature.parameters()[i].name, call});
    nb::object result = run(call, arguments);
    return takes_name ? with_name(std::move(result), arguments.back()) : result;
  };
  const std::string text = "def " + signature.function() + signature.text();
  nb::cpp_function_def(dispatch, nb::scope(module), nb::name(name), nb::sig(text.c_str()), doc);
}

nb::object with_name(nb::object result, const Argument& name) {
  if (name.value.is_none()) return result;
  Variables variables;
  collect_variables(result, variables);
  const auto names = Converter<std::vector<std::string>>::from(name);
  const bool numbered = !name.is_sequence() && variables.size() != 1;
  if (!numbered && names.size() != variables.size()) {
    name.refuse("a string, or a list with one for each of the " + std::to_string(variables.size()) + " results");
  }
  for (size_t i = 0; i < variables.size(); ++i)
    variables[i].named(numbered ? names[0] + "." + std::to_string(i) : names[i]);
  return result;
}

nb::object named_tuple(const char* type, const Variables& fields) {
  return nb::module_::import_("refluent.typing").attr(type)(*nb::cast(fields));
}

size_t choose(const Argument& argument, std::initializer_list<std::string_view> choices) {
  if (nb::isinstance<nb::str>(argument.value)) {
    const auto* choice = std::ranges::find(choices, Converter<std::string>::from(argument));
    if (choice != choices.end()) return choice - choices.begin();
  }
  std::string listed;
  for (const std::string_view choice : choices)
    listed += (listed.empty() ? "one of '" : ", '") + std::string(choice) + "'";
  argument.refuse(listed);
}

}  // namespace refluent::python
