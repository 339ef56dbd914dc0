#pragma once

#include <optional>

#include "base/recent.h"
#include "executor/runner.h"
#include "executor/scope_transaction.h"
#include "executor/shared_counters.h"
#include "executor/steering_guards.h"
#include "graph/dependencies.h"
#include "passes/expose.h"

namespace refluent::execution {

/// A program with a list of fetches, ready to be run any number of times.
class PreparedRun {
 public:
  /// Each fetch is the sum of its values, of which there is usually one.
  PreparedRun(Context& context, const Program& program, const std::vector<ir::Values>& fetches, bool commits,
              bool checks_numerics);

  /// Sees a run's results before its updates are stored. It may throw, to stop the run with the scope unchanged.
  using Inspector = std::function<void(const std::vector<Fetched>&)>;
  std::vector<Fetched> run(const Feed& feed, const Scope& scope, const Inspector& inspect = nullptr);

  /// All of a run, where that is one plan on the host. Its results are the fetches, and then the updates.
  struct SolePlan {
    Plan* plan;
    Arrays arguments;
    Arrays deciders = {};  // The arguments whose elements chose the plan.
    Arrays updated = {};   // The scope's own array for each update.
    // If the run draws: the scope's counter, and the argument that must hold `random_key` of it.
    int64_t* draws = nullptr;
    int64_t* key = nullptr;
  };
  /// It commits the initial values that the scope lacks, so the transaction must write if there may be any. The plan
  /// lasts until the next call of this or of `run`.
  std::optional<SolePlan> sole_plan(const Feed& feed, ScopeTransaction& transaction);

  /// Whether every run changes the scope.
  bool updates_scope() const { return commits_ && (draws_ || !updated_.empty()); }
  /// Of the run that follows so many others which drew.
  int64_t random_key(int64_t count) const;

 private:
  void choose_arguments(const ir::Liveness& live);
  void prepare_fragment(const ir::Liveness& live);
  Runner& choose_runner(const ScopeTransaction& transaction);
  bool writes(const Scope& scope) const;
  bool is_planned(const Feed& feed);
  Arrays gather_arguments(const Feed& feed, ScopeTransaction& transaction, kernels::Memory* memory) const;
  void add_random_keys(Arrays& arguments, ScopeTransaction& transaction) const;
  std::vector<Fetched> try_run(const Feed& feed, const Scope& scope, bool will_write, const Inspector& inspect);
  std::vector<Fetched> run_in(ScopeTransaction& transaction, const Feed& feed, bool will_write,
                              const Inspector& inspect);
  std::vector<Fetched> collect(Arrays results) const;
  void check_numerics(const std::vector<Fetched>& results, const Arrays& arguments) const;
  [[noreturn]] void blame_nan(Arrays arguments) const;
  std::vector<Fetched> interpret(const Arrays& arguments);
  Arrays evaluate(const ir::Op& op, const Arrays& operands, const ir::Attributes& attributes);

  Context& context_;
  const ir::Graph& written_;
  const std::shared_ptr<ir::Graph> clone_;  // What runs instead, if that must have guards or lose its unsigned types.
  Guards guards_;
  const ir::Graph& graph_;
  bool commits_;
  bool checks_numerics_;

  // The parts of each fetch, then the last version of each updated parameter.
  ir::Values wanted_;
  std::vector<size_t> part_counts_;
  struct Update {
    const ir::Parameter* parameter;
    std::optional<size_t> argument = {};  // The place of its old value in `given_`, if that is needed.
  };
  std::vector<Update> updated_;
  // The inputs, parameters and random keys that are needed, in that order.
  ir::Values given_;
  std::vector<bool> needs_parameter_;
  bool draws_ = false;
  int rank_ = 0;  // Decides the draws, if the program has an all_reduce.
  bool communicates_ = false;

  // The fragment is of the last of these that there is: the program, its exposed copy, and the ordered copy of either.
  passes::Exposed exposed_;
  passes::Function ordered_;
  std::optional<passes::Fragment> fragment_;  // Nothing if the program is always interpreted.
  Overwrites overwrites_;
  SharedCounters counters_;
  Recent<ir::Integers, std::unique_ptr<Runner>> runners_;  // By the counters' leaders.
  Recent<ir::Integers, bool> stacks_evenly_;               // By the shapes of the feeds.
  std::unordered_map<const ir::Op*, std::unique_ptr<Runner>> single_ops_;
};

}  // namespace refluent::execution
