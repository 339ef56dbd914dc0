#include "base/file.h"
#include "cli/commands.h"
#include "cli/feeds.h"
#include "cli/results.h"
#include "cli/setup.h"
#include "graph/messages.h"
#include "training/checkpoint.h"

namespace refluent::cli {
namespace {

using Names = std::vector<std::string>;

// Fails before the run, which may be long, if its results could not be kept or would destroy what it reads.
void check_destinations(const RunArguments& arguments, Names in_use, const Names& state_files, size_t fetches) {
  // A state may be brought up to date in its own file, but not in a shard, an index or an archive.
  if (state_files.size() > 1 || extension_of(arguments.state.value_or("")) == ".npz")
    in_use.insert(in_use.end(), state_files.begin(), state_files.end());
  if (arguments.save_state) {
    claim_state(*arguments.save_state, in_use);
    if (training::job_in(*arguments.save_state) == training::JobState::kUnfinished) {
      ir::fail_to_write(*arguments.save_state, "it holds the checkpoint of a job that has not finished");
    }
    in_use.push_back(*arguments.save_state);
  }
  in_use.insert(in_use.end(), state_files.begin(), state_files.end());
  if (arguments.out) {
    require_room_for_results(*arguments.out, fetches);
    require_unused(*arguments.out, in_use);
  }
}

}  // namespace

void run(const RunArguments& arguments) {
  auto [program, scope, files, state_files, report] = open_program(arguments, arguments.state);
  const Executor executor(arguments.executor);

  const auto [names, fetches] = choose_fetches(program, arguments.fetches);
  if (fetches.empty() && !arguments.save_state) {
    ir::fail("'{}' has no outputs, so the run would leave nothing. Add --fetch NAME or --save-state FILE.",
             arguments.program);
  }

  const Feeds feeds = read_feeds(program, arguments.feeds);
  files.insert(files.end(), feeds.files.begin(), feeds.files.end());
  check_destinations(arguments, files, state_files, fetches.size());

  std::vector<Fetched> results;
  for (int64_t step = 0; step < arguments.steps; ++step) {
    try {
      results = executor.run(program, feeds.arrays, fetches, scope, {.seed = arguments.seed});
    } catch (const Error& error) {
      if (step == 0) throw;
      ir::fail("step {} of {}: {}", step + 1, arguments.steps, error.what());
    }
  }

  // The state comes first: it holds all of the work, and the results only that of one step.
  if (arguments.save_state) scope.save(*arguments.save_state);
  if (arguments.out) {
    write_results(*arguments.out, names, results);
  } else {
    print_results(names, results);
  }
}

}  // namespace refluent::cli
