#include "python/bind_inspect.h"

#include "base/error.h"
#include "inspect/explain.h"
#include "inspect/picture.h"
#include "inspect/profile.h"
#include "python/binding.h"
#include "python/running.h"

namespace refluent::python {
namespace {

using nb::literals::operator""_a;

Fetch to_fetch(const Argument& argument) {
  if (const Variable* variable = as_variable(argument.value)) return *variable;
  if (!nb::isinstance<nb::str>(argument.value)) argument.refuse("a variable or a name");
  return Converter<std::string>::from(argument);
}

PictureOptions picture_options(const Call& call, nb::handle of) {
  return {of.is_none() ? std::nullopt : std::optional(to_fetch({of, "of", call}))};
}

// Other threads may go on building while the lock is released, so the work is done on a copy.
Explanation explain_copy(const Program& program, nb::handle loss, nb::handle feed, const Scope* scope) {
  const Call call("explain");
  const Fetch target = to_fetch({loss, "loss", call});
  ExplainOptions options{.scope = scope != nullptr ? *scope : Scope()};
  if (!feed.is_none()) options.feed = call.get<Feed>(feed, "feed");
  const Program copy = program.clone();
  return unlocked([&] { return explain(copy, target, options); });
}

Profile profile_copy(const Program& program, nb::handle feed, nb::handle fetch, const Scope* scope, int64_t steps,
                     std::optional<int> threads, const std::string& device) {
  const Call call("profile");
  const Feed arrays = call.get<Feed>(feed, "feed");
  const Argument listed{fetch, "fetch", call};
  std::vector<Fetch> fetches;
  if (is_list_or_tuple(fetch)) {
    for (const nb::object& item : listed.items("a list")) fetches.push_back(to_fetch(listed.with(item)));
  } else if (!fetch.is_none()) {
    fetches.push_back(to_fetch(listed));
  } else {
    for (const Variable& output : program.outputs()) fetches.emplace_back(output);
  }
  const ProfileOptions options{.steps = steps,
                               .scope = scope != nullptr ? *scope : Scope(),
                               .executor = {.device = device, .threads = threads.value_or(0)}};
  const Program copy = program.clone();
  return unlocked([&] { return profile(copy, arrays, fetches, options); });
}

// A notebook shows text instead if there is no picture.
std::optional<std::string> notebook_picture(const Program& program) {
  // Beyond about this many nodes and arrows, a layout takes longer than a glance is worth.
  constexpr ptrdiff_t kMaxLines = 2000;
  try {
    const std::string dot = to_dot(program);
    if (std::ranges::count(dot, '\n') > kMaxLines) return std::nullopt;
    return unlocked([&] { return render_dot(dot, "svg"); });
  } catch (const Error&) {
    return std::nullopt;
  }
}

template <typename Report>
std::string table_of(const Report& report) {
  std::string text = to_string(report);
  text.pop_back();
  return text;
}

void bind_explain(nb::module_& module) {
  nb::class_<ParameterReport>(module, "ParameterReport", "How a loss depends on one parameter.")
      .def_ro("name", &ParameterReport::name)
      .def_ro("reached", &ParameterReport::reached, "Whether the loss has a gradient with respect to it.")
      .def_ro("norm", &ParameterReport::norm, "The Euclidean norm of that gradient, if there were feeds.")
      .def_ro("reason", &ParameterReport::reason, "Why it would not train. Empty if nothing is amiss.")
      .def("__repr__", [](const ParameterReport& self) { return table_of(Explanation{{self}}); });
  nb::class_<Explanation>(module, "Explanation", "A row for each parameter. It prints as a table.")
      .def_ro("parameters", &Explanation::parameters)
      .def(
          "__getitem__",
          [](const Explanation& self, const std::string& name) {
            const auto found = std::ranges::find(self.parameters, name, &ParameterReport::name);
            if (found == self.parameters.end()) throw Error("the program has no parameter named '" + name + "'");
            return *found;
          },
          "name"_a, "The row of the parameter with this name.")
      .def(
          "__iter__", [](const Explanation& self) { return nb::iter(nb::cast(self.parameters)); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[refluent.ParameterReport]"))
      .def("__repr__", table_of<Explanation>);
  module.def("explain", explain_copy, "program"_a, "loss"_a, "feed"_a = nb::none(), "scope"_a = nb::none(),
             nb::sig("def explain(program: refluent.Program, loss: refluent.Variable | str, feed: refluent.typing.Feed "
                     "| None = None, scope: refluent.Scope | None = None) -> refluent.Explanation"),
             "Says which parameters the loss reaches, and which op cuts off each of the others.\n\n"
             "With feeds, even `{}`, it adds each gradient's norm, and for one that is all zeros the op at which it\n"
             "became so. Neither the program nor the scope changes.");
}

void bind_profile(nb::module_& module) {
  nb::class_<Profile>(module, "Profile", "Where the time of a run goes. It prints as tables.")
      .def_ro("run_time", &Profile::run_time, "The median time of a run, in seconds.")
      .def_ro("peak_bytes", &Profile::peak_bytes, "The most that a run holds in arguments, values and results.")
      .def(
          "by_module",
          [](const Profile& self, int depth) {
            nb::dict times;
            for (const auto& [path, time] : self.by_module(depth)) times[path.c_str()] = time;
            return times;
          },
          "depth"_a = 1, nb::sig("def by_module(self, depth: int = 1) -> dict[str, float]"),
          "The seconds of one run in each submodule of a PyTorch module, to that depth, with \"\" for the rest.")
      .def(
          "save_trace",
          [](const Profile& self, nb::handle path) {
            self.save_trace(Call("save_trace").get<std::filesystem::path>(path, "path"));
          },
          "path"_a, nb::sig("def save_trace(self, path: str | os.PathLike[str]) -> None"),
          "Writes the kernels' calls as JSON, which Perfetto opens.")
      .def("__repr__", table_of<Profile>);
  module.def(
      "profile", profile_copy, "program"_a, "feed"_a = nb::none(), "fetch"_a = nb::none(), "scope"_a = nb::none(),
      nb::kw_only(), "steps"_a = ProfileOptions().steps, "threads"_a = nb::none(), "device"_a = "cpu",
      nb::sig("def profile(program: refluent.Program, feed: refluent.typing.Feed | None = None, fetch: "
              "refluent.Variable | str | collections.abc.Sequence[refluent.Variable | str] | None = None, scope: "
              "refluent.Scope | None = None, *, steps: int = 10, threads: int | None = None, device: str = 'cpu') -> "
              "refluent.Profile"),
      "Runs the program, updates included, and times each kernel. The scope does not change.");
}

void bind_pictures(nb::module_& module) {
  nb::borrow<nb::class_<Program>>(module.attr("Program"))
      .def(
          "to_dot",
          [](const Program& self, nb::handle of) { return to_dot(self, picture_options(Call("to_dot"), of)); },
          "of"_a = nb::none(), nb::sig("def to_dot(self, of: refluent.Variable | str | None = None) -> str"),
          "The picture that `draw` makes, in Graphviz's DOT language.")
      .def(
          "draw",
          [](const Program& self, nb::handle path, nb::handle of) {
            const Call call("draw");
            const auto file = call.get<std::filesystem::path>(path, "path");
            const PictureOptions options = picture_options(call, of);
            const Program copy = self.clone();
            unlocked([&] { draw(copy, file, options); });
          },
          "path"_a, "of"_a = nb::none(),
          nb::sig("def draw(self, path: str | os.PathLike[str], of: refluent.Variable | str | None = None) -> None"),
          "Writes a picture to a .svg, .png, .pdf or .dot file. All but the last need Graphviz.\n\n"
          "Paths that are cut on their way from a parameter to `of`, by default the loss, are red.")
      .def("_repr_svg_", notebook_picture);
}

}  // namespace

void bind_inspect(nb::module_& module) {
  bind_explain(module);
  bind_profile(module);
  bind_pictures(module);
}

}  // namespace refluent::python
