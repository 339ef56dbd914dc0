#include "cli/commands.h"
#include "cli/feeds.h"
#include "cli/results.h"
#include "graph/builder.h"
#include "graph/file.h"
#include "graph/messages.h"

namespace refluent::cli {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code error;
  if (fs::exists(a, error) || fs::exists(b, error)) return fs::is_regular_file(a, error) && fs::equivalent(a, b, error);
  return fs::weakly_canonical(fs::absolute(a, error), error) == fs::weakly_canonical(fs::absolute(b, error), error);
}

// Fails before the run, which may be long, if its results could not be kept or would destroy what it reads.
void check_destinations(const RunArguments& arguments, Names in_use, size_t fetches) {
  const auto require_unused = [&](const std::string& path) {
    if (std::ranges::any_of(in_use, [&](const std::string& other) { return is_same_file(path, other); })) {
      ir::fail_to_write(path, "this command also uses that file for something else. Choose another name.");
    }
  };
  in_use.push_back(arguments.program);
  if (arguments.save_state) {
    ir::require_writable(*arguments.save_state);
    require_unused(*arguments.save_state);
    in_use.push_back(*arguments.save_state);
  }
  if (arguments.state) in_use.push_back(*arguments.state);
  if (arguments.out) {
    require_room_for_results(*arguments.out, fetches);
    require_unused(*arguments.out);
  }
}

// The state of another program would otherwise pass unnoticed, with every parameter at its initial value.
void warn_of_missing_parameters(const Program& program, const Scope& scope, const std::string& path) {
  if (!ir::Access::graph(program)->initializes) return;
  Names missing;
  for (const Variable& parameter : program.parameters()) {
    if (!scope.contains(parameter.name())) missing.push_back(parameter.name());
  }
  if (missing.empty()) return;
  ir::warn(fmt::format("'{}' lacks {}, which will start from initial values", path, ir::quoted_list(missing)));
}

}  // namespace

void run(const RunArguments& arguments) {
  const Program program = Program::load(arguments.program);
  const Executor executor(arguments.executor);

  Names names;
  std::vector<Fetch> fetches;
  const auto add = [&](const std::string& name, const Fetch& fetch) {
    if (std::ranges::count(names, name) > 0) return;
    names.push_back(name);
    fetches.push_back(fetch);
  };
  for (const std::string& name : arguments.fetches) add(name, name);
  if (arguments.fetches.empty()) {
    for (const Variable& output : program.outputs()) {
      const bool shares_name = std::ranges::count(names, output.name()) > 0;
      add(shares_name ? fmt::format("%{}", ir::Access::value(output)->id) : output.name(), output);
    }
  }
  if (fetches.empty() && !arguments.save_state) {
    ir::fail("'{}' has no outputs, so the run would leave nothing. Add --fetch NAME or --save-state FILE.",
             arguments.program);
  }

  const Feeds feeds = read_feeds(program, arguments.feeds);
  check_destinations(arguments, feeds.files, fetches.size());
  const Scope scope;
  if (arguments.state) {
    scope.load(*arguments.state);
    warn_of_missing_parameters(program, scope, *arguments.state);
  }

  std::vector<Fetched> results;
  for (int64_t step = 0; step < arguments.steps; ++step) {
    try {
      results = executor.run(program, feeds.arrays, fetches, scope);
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
