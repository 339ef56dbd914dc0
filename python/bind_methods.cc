// The methods that NumPy's arrays have, as other spellings of the package's functions.
#include <array>

#include "python/binding.h"

namespace refluent::python {
namespace {

struct Method {
  const char* name;
  const char* function = name;
};

constexpr auto kMethods =
    std::to_array<Method>({{"all"},     {"any"},  {"argmax"}, {"argmin"},  {"argsort"}, {"astype"},          {"clip"},
                           {"max"},     {"mean"}, {"min"},    {"nonzero"}, {"prod"},    {"repeat"},          {"round"},
                           {"squeeze"}, {"std"},  {"sum"},    {"take"},    {"var"},     {"copy", "identity"}});

nb::module_ package() { return nb::module_::import_("refluent"); }

/// NumPy takes sizes and axes in one sequence, or one by one.
nb::object gathered(const nb::args& items) { return items.size() == 1 ? nb::object(items[0]) : nb::object(items); }

template <typename Function>
void define_method(nb::handle type, const std::string& name, const std::string& signature, const std::string& doc,
                   Function function) {
  const std::string text = "def " + name + signature;
  type.attr(name.c_str()) = nb::cpp_function(function, nb::is_method(), nb::scope(type), nb::name(name.c_str()),
                                             nb::sig(text.c_str()), doc.c_str());
}

}  // namespace

void bind_methods(nb::module_& module) {
  const nb::object type = module.attr("Variable");
  const std::string any_arguments = "(self, *args: typing.Any, **kwargs: typing.Any) -> ";
  const auto define_general =
      [&](const std::string& name, const std::string& doc,
          const std::function<nb::object(nb::handle, const nb::args&, const nb::kwargs&)>& run) {
        const char* result = name == "nonzero" ? "tuple[refluent.Variable, ...]" : "refluent.Variable";
        define_method(
            type, name, any_arguments + result, doc,
            [run](nb::handle self, const nb::args& args, const nb::kwargs& kwargs) { return run(self, args, kwargs); });
      };
  for (const auto& [name, function] : kMethods) {
    define_general(name, std::string("`refluent.") + function + "` of this variable.",
                   [function](nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
                     // As `numpy.sum(x)` passes them.
                     for (const char* unused : {"out", "dtype"}) {
                       if (kwargs.contains(unused) && nb::object(kwargs[unused]).is_none()) nb::del(kwargs[unused]);
                     }
                     return package().attr(function)(self, *args, **kwargs);
                   });
  }
  const auto flat = [](nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
    return package().attr("reshape")(self, -1, *args, **kwargs);
  };
  for (const char* name : {"ravel", "flatten"}) define_general(name, "The elements as a vector.", flat);
  define_general("reshape", "`refluent.reshape`, with the sizes in a sequence or one by one.",
                 [](nb::handle self, const nb::args& sizes, const nb::kwargs& kwargs) {
                   return package().attr("reshape")(self, gathered(sizes), **kwargs);
                 });
  define_general("transpose", "`refluent.permute_dims`, which by default reverses the axes.",
                 [](nb::handle self, const nb::args& axes, const nb::kwargs& kwargs) -> nb::object {
                   if (axes.empty() && kwargs.empty()) return self.attr("T");
                   return package().attr("permute_dims")(self, gathered(axes), **kwargs);
                 });
  for (const auto& [name, function] : {Method{"cumsum", "cumulative_sum"}, {"cumprod", "cumulative_prod"}}) {
    define_general(name, std::string("`refluent.") + function + "`, by default of the flattened variable.",
                   [function](nb::handle self, const nb::args& args, const nb::kwargs& kwargs) {
                     const nb::object axis = args.empty() ? kwargs.attr("get")("axis") : nb::object(args[0]);
                     const nb::object x = axis.is_none() ? self.attr("ravel")() : nb::borrow(self);
                     return package().attr(function)(x, *args, **kwargs);
                   });
  }
  define_method(type, "swapaxes", "(self, axis1: int, axis2: int, /) -> refluent.Variable", "Swaps two axes.",
                [](nb::handle self, int first, int second) {
                  const Call call("swapaxes");
                  const Variable x = call.get<Variable>(self, "self");
                  std::vector<int64_t> axes = Axes().resolve(x.rank());
                  std::swap(axes[ir::normalize_axis(first, x.rank())], axes[ir::normalize_axis(second, x.rank())]);
                  return package().attr("permute_dims")(self, axes);
                });
  define_method(type, "__array_namespace__", "(self, *, api_version: str | None = None) -> typing.Any",
                "The package, for code that is written to the array API standard.",
                [](nb::handle /*self*/, const nb::kwargs& /*version*/) { return package(); });
}

}  // namespace refluent::python
