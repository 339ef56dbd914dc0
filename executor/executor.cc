#include "executor/executor.h"

#include <mutex>

#include "executor/prepared_run.h"
#include "graph/messages.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/plugin.h"
#include "passes/pipeline.h"
#include "program/builder.h"
#include "program/names.h"

namespace refluent {
namespace {

using ir::Access;

constexpr size_t kCachedJobs = 32;

ir::Values resolve(ir::Graph& graph, ir::NameFinder& names, const std::variant<int, std::string>& fetch) {
  const int* id = std::get_if<int>(&fetch);
  ir::Values values = id != nullptr ? ir::Values{&graph.values[*id]} : names.find(std::get<std::string>(fetch));
  for (const ir::Block* block = values[0]->block; block != graph.root(); block = block->parent) {
    if (block->owner == nullptr)
      ir::fail("cannot fetch {}: the block that held it failed to build", describe(values[0]));
  }
  const auto parameter = graph.parameter_places.find(values[0]);
  if (parameter != graph.parameter_places.end()) values[0] = graph.parameters[parameter->second].latest;
  return values;
}

}  // namespace

struct Executor::State {
  struct Key {
    uint64_t identity;
    uint64_t revision;
    bool commits;
    std::vector<std::variant<int, std::string>> fetches;

    auto operator<=>(const Key&) const = default;
  };

  std::mutex mutex;
  bool checks_numerics = false;
  execution::Context context;
  // A job points into its program, but is used only while a run that was given that very program is in progress.
  execution::Recent<Key, std::unique_ptr<execution::PreparedRun>> jobs{kCachedJobs};
};

Executor::Executor(const ExecutorOptions& options) : state_(std::make_shared<State>()) {
  if (options.threads < 0) ir::fail("an executor cannot have {} threads", options.threads);
  if (options.device == "cpu") {
    state_->context.use(kernels::make_cpu_device(options.threads));
  } else if (options.device == "cuda") {
    state_->context.use(kernels::make_cuda_device(options.allow_tf32));
  } else if (options.device != "reference") {
    ir::fail("there is no device '{}'. The devices are 'cpu', 'cuda' and 'reference'.", options.device);
  }
  const std::vector<std::string>& passes = passes::pass_names();
  for (const std::string& name : options.disabled_passes) {
    if (std::ranges::find(passes, name) == passes.end()) {
      ir::fail("there is no pass '{}'. The passes are {}.", name, ir::quoted_list(passes, passes.size()));
    }
    state_->context.disabled_passes.insert(name);
  }
  state_->checks_numerics = options.check_numerics;
}

std::vector<Fetched> Executor::run(const Program& program, const Feed& feed, const std::vector<Fetch>& fetch,
                                   const Scope& scope, const RunOptions& options) const {
  ir::Graph& graph = *Access::graph(program);
  if (graph.open.size() > 1) ir::fail("cannot run a program while a branch or a loop of it is being built");
  State::Key key{graph.identity, graph.revision, options.commit, {}};
  for (const Fetch& item : fetch) {
    if (const auto* variable = std::get_if<Variable>(&item.target)) {
      key.fetches.emplace_back(ir::counterpart(graph, *Access::graph(*variable), Access::value(*variable))->id);
    } else {
      key.fetches.emplace_back(std::get<std::string>(item.target));
    }
  }

  const std::scoped_lock lock(state_->mutex);
  execution::Context& context = state_->context;
  context.options = &options;
  context.last_poll = std::chrono::steady_clock::now();
  const auto prepare = [&] {
    ir::NameFinder names(graph);
    std::vector<ir::Values> fetches;
    for (const auto& item : key.fetches) fetches.push_back(resolve(graph, names, item));
    return std::make_unique<execution::PreparedRun>(context, program, fetches, options.commit, state_->checks_numerics);
  };
  return state_->jobs.get(key, prepare)->run(feed, scope);
}

}  // namespace refluent
