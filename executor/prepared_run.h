#pragma once

#include <optional>

#include "base/recent.h"
#include "executor/runner.h"
#include "executor/scope_transaction.h"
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

  std::vector<Fetched> run(const Feed& feed, const Scope& scope);

 private:
  void choose_arguments(const ir::Liveness& live);
  void prepare_runner(const ir::Liveness& live);
  bool writes(const Scope& scope) const;
  bool is_planned(const Feed& feed);
  Arrays gather_arguments(const Feed& feed, ScopeTransaction& transaction, kernels::Memory* memory) const;
  std::vector<Fetched> try_run(const Feed& feed, const Scope& scope, bool will_write);
  std::vector<Fetched> run_in(ScopeTransaction& transaction, const Feed& feed, bool will_write);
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

  // The runner runs the last of these that there is: the program, its exposed copy, and the ordered copy of either.
  passes::Exposed exposed_;
  passes::Function ordered_;
  std::unique_ptr<Runner> runner_;            // Null if the program is always interpreted.
  Recent<ir::Integers, bool> stacks_evenly_;  // By the shapes of the feeds.
  std::unordered_map<const ir::Op*, std::unique_ptr<Runner>> single_ops_;
};

}  // namespace refluent::execution
