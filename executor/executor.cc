#include "executor/executor.h"

#include <atomic>
#include <mutex>

#include "base/interruption.h"
#include "executor/arguments.h"
#include "executor/prepared_run.h"
#include "graph/messages.h"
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
      ir::fail("cannot fetch {}: the block that held it failed to build, or was mapped by vmap", describe(values[0]));
  }
  values[0] = execution::latest_version(graph, values[0]);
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

  // A program may end at any time and on any thread, even in a callback of a run of this executor. It then cannot
  // wait for the run, so it leaves word, and whoever holds the turn acts on that.
  struct Watch {
    ~Watch() {
      const std::shared_ptr<State> state = executor.lock();
      if (!state) return;
      *has_ended = true;
      state->has_news = true;
      state->tidy();
    }
    std::weak_ptr<State> executor;
    std::shared_ptr<std::atomic<bool>> has_ended;
  };

  // One run's hold on the executor.
  class Turn {
   public:
    explicit Turn(State& state) : state_(state), lock_(state.mutex, std::try_to_lock) {
      while (!lock_ && !lock_.try_lock_for(ir::kPollInterval)) ir::Interruption::poll_if_due();
      is_nested_ = std::exchange(state.is_running, true);
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      state_.is_running = is_nested_;
      lock_.unlock();
      if (state_.has_news) state_.tidy();
    }

    /// Whether it comes from a callback of another run, such as a signal's handler.
    bool is_nested() const { return is_nested_; }

   private:
    State& state_;
    std::unique_lock<std::recursive_timed_mutex> lock_;
    bool is_nested_;
  };

  static void watch(const std::shared_ptr<State>& state, ir::Graph& graph) {
    if (state->watched.contains(graph.identity)) return;
    const auto watch = std::make_shared<Watch>(state, std::make_shared<std::atomic<bool>>(false));
    // Several executors may be running the program at once.
    static std::mutex dependents_mutex;
    const std::scoped_lock lock(dependents_mutex);
    std::erase_if(graph.dependents, [](const auto& entry) { return entry.first.expired(); });
    graph.dependents[state] = watch;
    state->watched[graph.identity] = watch->has_ended;
  }

  void tidy() noexcept {
    const std::unique_lock turn(mutex, std::try_to_lock);
    if (!turn || is_running || !has_news.exchange(false)) return;
    std::erase_if(watched, [](const auto& entry) { return entry.second->load(); });
    jobs.erase_if([&](const Key& key) { return !watched.contains(key.identity); });
    context.release();
  }

  ExecutorOptions options;
  std::optional<Executor> spare;  // For nested runs, while the arena and the plans are in use.
  std::recursive_timed_mutex mutex;
  bool is_running = false;
  std::atomic<bool> has_news = false;
  std::map<uint64_t, std::shared_ptr<std::atomic<bool>>> watched;  // Whether each program has ended.
  execution::Context context;
  // A job points into its program, but is used only while a run that was given that very program is in progress.
  execution::Recent<Key, std::unique_ptr<execution::PreparedRun>> jobs{kCachedJobs};
};

Executor::Executor(const ExecutorOptions& options) : state_(std::make_shared<State>()) {
  state_->context.configure(options);
  state_->options = options;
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

  execution::Context& context = state_->context;
  const auto prepare = [&] {
    ir::NameFinder names(graph);
    State::watch(state_, graph);
    // A program only grows, so no run can ask for the plans of an earlier revision again.
    state_->jobs.erase_if(
        [&](const State::Key& old) { return old.identity == key.identity && old.revision != key.revision; });
    std::vector<ir::Values> fetches;
    for (const auto& item : key.fetches) fetches.push_back(resolve(graph, names, item));
    return std::make_unique<execution::PreparedRun>(context, program, fetches, options.commit,
                                                    state_->options.check_numerics);
  };
  return ir::interruptibly(options.poll, [&] {
    const State::Turn turn(*state_);
    if (turn.is_nested()) {
      if (!state_->spare) state_->spare.emplace(state_->options);
      return state_->spare->run(program, feed, fetch, scope, options);
    }
    context.count_run();
    context.options = &options;
    return state_->jobs.get(key, prepare)->run(feed, scope);
  });
}

}  // namespace refluent
