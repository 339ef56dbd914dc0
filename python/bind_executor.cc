// Scopes and runs. Each releases the global interpreter lock before it takes any of its own: a run that holds one may
// be waiting for Python's, to check for signals.
#include "base/error.h"
#include "executor/device_arrays.h"
#include "executor/executor.h"
#include "python/binding.h"
#include "python/device_arrays.h"
#include "python/narrow.h"
#include "python/running.h"

namespace refluent::python {
namespace {

nb::object to_result(const Fetched& fetched, bool is_on_device) {
  if (fetched.valid()) return is_on_device ? to_device_array(fetched) : to_numpy(fetched);
  if (fetched.steps.empty()) return nb::none();
  nb::list steps;
  for (const Fetched& step : fetched.steps) steps.append(to_result(step, is_on_device));
  return steps;
}

/// A fetch list, and the place in the result where each of its values goes. The result is laid out before the run,
/// because another thread may change the list during it.
class FetchList {
 public:
  FetchList(const Call& call, nb::handle fetch) : call_(call) {
    root_.append(nb::none());
    lay_out(fetch.is_none() ? nb::list() : nb::borrow(fetch), root_, nb::int_(0), 0);
  }

  const std::vector<Fetch>& targets() const { return targets_; }

  nb::object result(const std::vector<Fetched>& fetched, bool is_on_device) {
    for (size_t i = 0; i < fetched.size(); ++i)
      places_[i].first[places_[i].second] = to_result(fetched[i], is_on_device);
    return root_[0];
  }

 private:
  void lay_out(nb::handle fetch, nb::handle parent, nb::handle key, int depth) {
    constexpr int kDeepest = 32;
    if (depth > kDeepest) throw Error("the fetch list nests too deeply");
    if (is_list_or_tuple(fetch)) {
      nb::list items;
      for (const nb::handle item : fetch) {
        items.append(nb::none());
        lay_out(item, items, nb::int_(items.size() - 1), depth + 1);
      }
      parent[key] = items;
    } else if (nb::isinstance<nb::dict>(fetch)) {
      const nb::dict items;
      for (const auto [name, item] : nb::borrow<nb::dict>(fetch)) {
        items[name] = nb::none();
        lay_out(item, items, name, depth + 1);
      }
      parent[key] = items;
    } else {
      const Argument argument{fetch, "each fetch", call_};
      const Variable* variable = as_variable(fetch);
      if (variable == nullptr && !nb::isinstance<nb::str>(fetch))
        argument.refuse("a variable, a name or a list of those");
      targets_.push_back(variable != nullptr ? Fetch(*variable) : Fetch(Converter<std::string>::from(argument)));
      places_.emplace_back(nb::borrow(parent), nb::borrow(key));
    }
  }

  const Call& call_;
  nb::list root_;
  std::vector<Fetch> targets_;
  std::vector<std::pair<nb::object, nb::object>> places_;
};

nb::object run(const Runner& self, const Program& program, nb::handle feed, nb::handle fetch, const Scope* scope,
               bool commit, std::optional<int64_t> seed, bool on_device) {
  if (on_device && !self.is_on_gpu) throw Error("on_device=True needs an executor of the device 'cuda'");
  const Call call;
  bool exchanges = on_device;
  const Feed arrays = feed_of({feed, "feed", call}, [&](const Argument& argument) {
    std::optional<Array> lent = self.is_on_gpu ? borrow_from_gpu(argument) : std::nullopt;
    exchanges |= lent.has_value();
    return lent ? *std::move(lent) : keeping_every_type(argument);
  });
  FetchList fetches(call, fetch);
  const Program copy = snapshot_of(program);
  const RunOptions options{.commit = commit, .seed = seed};
  std::optional<execution::ResultsOnDevice> wanted;
  if (on_device) wanted.emplace(options);
  const std::vector<Fetched> fetched = unlocked([&] {
    if (exchanges) kernels::cuda_exchange().settle();
    return self.executor.run(copy, arrays, fetches.targets(), scope != nullptr ? *scope : self.scope, options);
  });
  return fetches.result(fetched, on_device);
}

/// A name, or the parameter that has it.
std::string key_of(const Call& call, nb::handle key) {
  const Variable* parameter = as_variable(key);
  return parameter != nullptr ? parameter->name() : call.get<std::string>(key, "a scope's key");
}

std::vector<std::string> names_of(const Scope& scope) {
  return unlocked([&] { return scope.names(); });
}

void set_from_gpu(const Scope& scope, const std::string& name, const Array& value, bool keeps_narrow) {
  if (keeps_narrow || !is_narrow(value.dtype())) return execution::set_on_device(scope, name, value);
  kernels::cuda_exchange().settle();
  scope.set(name, kernels::cuda_exchange().copy_to_host(value).astype(DType::kFloat32));
}

void bind_scope(nb::module_& module) {
  using nb::literals::operator""_a;
  nb::class_<Scope> type(module, "Scope",
                         "Named arrays that outlive a run: parameters, optimizer state and random counters.");
  type.def(nb::init<>())
      .def("new_scope", &Scope::new_scope, "A scope that sees this one's values, until it is given its own.")
      .def(
          "__getitem__",
          [](const Scope& self, nb::handle key) {
            const std::string name = key_of({}, key);
            return to_numpy(unlocked([&] { return self.get(name); }));
          },
          nb::sig("def __getitem__(self, name: str | refluent.Variable, /) -> numpy.typing.NDArray[typing.Any]"),
          "A copy of the value, from here or the nearest parent that has it.")
      .def(
          "__setitem__",
          [](const Scope& self, nb::handle key, nb::handle value) {
            const Call call;
            const std::string name = key_of(call, key);
            const std::string role = "the value for '" + name + "'";
            const Variable* parameter = as_variable(key);
            const bool keeps_narrow = parameter != nullptr && is_narrow(parameter->dtype());
            // No parameter is unsigned, and the host converts those.
            if (const std::optional<Array> lent = borrow_from_gpu({value, role, call});
                lent && !is_unsigned(lent->dtype()))
              return unlocked([&] { set_from_gpu(self, name, *lent, keeps_narrow); });
            const Array array = keeps_narrow ? keeping_every_type({value, role, call}) : call.get<Array>(value, role);
            unlocked([&] { self.set(name, array); });
          },
          nb::sig("def __setitem__(self, name: str | refluent.Variable, value: numpy.typing.ArrayLike, /) -> None"),
          "Stores a copy here, hiding any value in a parent.")
      .def(
          "on_device",
          [](const Scope& self, nb::handle key) {
            const std::string name = key_of({}, key);
            return to_device_array(unlocked([&] { return execution::get_on_device(self, name); }));
          },
          nb::sig("def on_device(self, name: str | refluent.Variable, /) -> refluent.DeviceArray"),
          "A copy of the value on the GPU.")
      .def(
          "__contains__",
          [](const Scope& self, nb::handle key) {
            const std::string name = key_of({}, key);
            return unlocked([&] { return self.contains(name); });
          },
          nb::sig("def __contains__(self, name: str | refluent.Variable, /) -> bool"))
      .def("keys", names_of, "Every name here and in the parents, sorted.")
      .def(
          "__iter__", [](const Scope& self) { return nb::iter(nb::cast(names_of(self))); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[str]"));

  type.def(
      "save",
      [](const Scope& self, nb::handle path) {
        const auto file = Call().get<std::filesystem::path>(path, "path");
        unlocked([&] { self.save(file); });
      },
      "path"_a, nb::sig("def save(self, path: str | os.PathLike[str]) -> None"),
      "Writes every value here and in the parents, as safetensors.");
  type.def(
      "load",
      [](const Scope& self, nb::handle path, bool keep_narrow) {
        const auto file = Call().get<std::filesystem::path>(path, "path");
        unlocked([&] { self.load(file, {.keep_narrow = keep_narrow}); });
      },
      "path"_a, nb::kw_only(), "keep_narrow"_a = false,
      nb::sig("def load(self, path: str | os.PathLike[str], *, keep_narrow: bool = False) -> None"),
      "Sets every value in a safetensors file, an index of shards or a .npz file; or, if it is damaged, none.\n\n"
      "bfloat16 and float16 become float32, unless Refluent wrote the file or `keep_narrow` is set.");
}

}  // namespace

void bind_executor(nb::module_& module) {
  using nb::literals::operator""_a;
  bind_device_arrays(module);
  bind_scope(module);
  nb::class_<Runner>(module, "Executor", "Compiles programs on first use, and runs them.")
      .def(
          "__init__",
          [](Runner* self, const std::string& device, std::optional<int> threads, bool check_numerics,
             nb::handle disabled_passes, bool allow_tf32) {
            new (self) Runner{
                Executor({.device = device,
                          .threads = threads.value_or(0),
                          .check_numerics = check_numerics,
                          .disabled_passes = Call().get<std::vector<std::string>>(disabled_passes, "disabled_passes"),
                          .allow_tf32 = allow_tf32}),
                Scope(), device == "cuda"};
          },
          "device"_a = "cpu", "threads"_a = nb::none(), "check_numerics"_a = false, "disabled_passes"_a = nb::tuple(),
          "allow_tf32"_a = false,
          "`device` is \"cpu\", \"cuda\", or \"reference\" for the plain interpreter. By default there is a thread for "
          "each processor.\n\n"
          "`check_numerics` stops a run with a NaN in a feed or a result, or one that steers a loop or a branch, with "
          "an error that names the op that made it.\n"
          "`disabled_passes` names optimisations to leave out, for tracking down a fault.\n"
          "`allow_tf32` lets a GPU round the factors of float32 products and convolutions to 10 bits.")
      .def_ro("scope", &Runner::scope, "The scope for runs that name none.")
      .def(
          "run", run, "program"_a, "feed"_a = nb::none(), "fetch"_a = nb::none(), "scope"_a = nb::none(), nb::kw_only(),
          "commit"_a = true, "seed"_a = nb::none(), "on_device"_a = false,
          nb::sig("def run(self, program: refluent.Program, feed: refluent.typing.Feed | None = None, fetch: "
                  "refluent.typing.Fetch | None = None, "
                  "scope: refluent.Scope | None = None, *, commit: bool = True, seed: int | None = None, on_device: "
                  "bool = False) -> typing.Any"),
          "Computes the fetches and the program's updates, then stores all of the updates or, if it fails, none.\n\n"
          "`fetch` is a variable, a name, or nested lists and dictionaries of those, and the result nests alike. A "
          "value\n"
          "from a loop's body has a leading axis for the loop, or is a list if its steps differ in shape. One from a\n"
          "branch that did not run is None. With `commit=False` the scope stays as it is.\n\n"
          "`seed` takes the place of the program's, so that parallel chains differ. With `on_device=True` the results\n"
          "are `DeviceArray`s, which stay on the GPU.\n\n"
          "Other threads go on during the run, but must not change the fed arrays.");
}

}  // namespace refluent::python
