#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "executor/scope.h"
#include "program/program.h"

namespace refluent {

/// Arrays by input name. Any real type feeds a float input, and any integer that fits feeds an integer input.
using Feed = std::map<std::string, Array>;

/// A value to compute: a variable, or a name such as "loss" or "w@GRAD".
struct Fetch {
  Fetch(const Variable& variable) : target(variable) {}
  Fetch(const std::string& name) : target(name) {}
  Fetch(const char* name) : target(std::string(name)) {}

  std::variant<Variable, std::string> target;
};

/// A fetched value. Most are plain arrays, and one from a loop's body has a leading axis for the loop. One from a
/// branch that did not run is not `valid()`. Nor is one whose steps differ in shape or presence: it has `steps`
/// instead.
struct Fetched : Array {
  Fetched() = default;
  Fetched(Array array) : Array(std::move(array)) {}

  std::vector<Fetched> steps;
};

struct ExecutorOptions {
  /// "cpu", "cuda", or "reference" for the plain interpreter that every optimisation is tested against.
  std::string device = "cpu";
  /// By default, one for each processor that the process may use.
  int threads = 0;
  /// Stops a run with a NaN in a feed or a result, or one that steers a loop or a branch, and names the op that made
  /// it.
  bool check_numerics = false;
  /// Optimisations to leave out, for tracking down a fault. An unknown name is an error that lists them all.
  std::vector<std::string> disabled_passes = {};
  /// Lets a GPU round the factors of float32 products and convolutions to 10 bits, for its tensor cores.
  bool allow_tf32 = false;
};

/// One call of a kernel.
struct KernelRun {
  std::string ops;     // Such as "add, tanh".
  std::string source;  // Such as "tanh at model.py:12".
  std::chrono::steady_clock::time_point start;
  std::chrono::steady_clock::duration duration;
  size_t plan_bytes = 0;  // What its plan holds while it runs: arguments, intermediate values and results.
  std::string fallback;   // Why a much slower kernel stood in for the usual one, if one did.
};

struct RunOptions {
  /// If false, the run leaves the scope as it is.
  bool commit = true;
  /// Called every so often while the run compiles, waits or loops, and before it stores its updates. It may throw, to
  /// stop the run with the scope unchanged. If it changes the scope, the run begins again.
  std::function<void()> poll = nullptr;
  /// Called after each kernel of a plan.
  std::function<void(const KernelRun&)> trace = nullptr;
  /// Takes the place of the program's seed, for draws and initial values, so that parallel chains differ.
  std::optional<int64_t> seed = std::nullopt;
};

/// Compiles programs on first use, and runs them. Copies share one cache of plans, and threads take turns with it.
class Executor {
 public:
  explicit Executor(const ExecutorOptions& options = {});

  /// Computes the fetches and the program's updates, then stores all of the updates or, if it fails, none. Parameters
  /// that the scope lacks are initialised.
  std::vector<Fetched> run(const Program& program, const Feed& feed, const std::vector<Fetch>& fetch,
                           const Scope& scope, const RunOptions& options = {}) const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace refluent
