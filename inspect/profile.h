#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "executor/executor.h"

namespace refluent {

struct ProfileOptions {
  /// How many runs to measure, after one that compiles the program.
  int64_t steps = 10;
  /// The state to start from. Updates go to a copy.
  Scope scope = {};
  ExecutorOptions executor = {};
  /// As in `RunOptions`.
  std::function<void()> poll = nullptr;
};

/// Where the time of a run goes. Times are in seconds.
struct Profile {
  /// The kernels that compute the same ops for the same call in the user's code. Ops that were fused count towards the
  /// call that built the last of them.
  struct Kernel {
    std::string ops;
    std::string source;
    int64_t calls = 0;  // These two are totals over all steps.
    double time = 0;
  };
  struct Event {
    size_t kernel;  // Its place in `kernels`.
    double start;
    double duration;
    size_t bytes;
  };

  int64_t steps = 0;
  double first_run_time = 0;  // Which includes compiling.
  double run_time = 0;        // The median of runs in which kernels are not timed.
  size_t peak_bytes = 0;      // The most that a plan holds: arguments, intermediate values and results.
  std::vector<Kernel> kernels;
  /// The first `kMaxEvents` calls.
  std::vector<Event> events;
  static constexpr size_t kMaxEvents = 200'000;

  /// The time of one run in each submodule of an imported PyTorch module, gradients included. Only the first `depth`
  /// parts of a path count, and "" stands for whatever lies in no submodule.
  std::map<std::string, double> by_module(int depth = 1) const;
  /// Writes the events as JSON in the trace event format, which Perfetto opens.
  void save_trace(const std::filesystem::path& path) const;
};

/// Runs the program, updates included, and times each kernel. The scope does not change.
Profile profile(const Program& program, const Feed& feed, const std::vector<Fetch>& fetch,
                const ProfileOptions& options = {});

/// A summary, a table of time by op, and one of time by source line.
std::string to_string(const Profile& profile);

}  // namespace refluent
