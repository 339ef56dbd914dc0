#pragma once

#include <optional>

#include "executor/runner.h"
#include "executor/scope_transaction.h"

namespace refluent::execution {

/// A program with a list of fetches, ready to be run any number of times.
class PreparedRun {
 public:
  /// Each fetch is the sum of its values, of which there is usually one.
  PreparedRun(Context& context, const ir::Graph& graph, const std::vector<ir::Values>& fetches, bool commits,
              bool checks_numerics);

  std::vector<Fetched> run(const Feed& feed, const Scope& scope);

 private:
  void order_collectives(passes::Fragment& fragment, Overwrites& overwrites);
  bool writes(const Scope& scope) const;
  Arrays gather_arguments(const Feed& feed, ScopeTransaction& transaction) const;
  std::vector<Fetched> run_in(ScopeTransaction& transaction, const Feed& feed, bool will_write);
  void check_numerics(const std::vector<Fetched>& results, Arrays arguments) const;
  std::vector<Fetched> interpret(const Arrays& arguments);
  Arrays evaluate(const ir::Op& op, const Arrays& operands, const ir::Attributes& attributes);

  Context& context_;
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

  passes::Function ordered_;           // What the runner runs, if the job communicates.
  std::unique_ptr<Runner> runner_;     // Null if the program is interpreted.
  kernels::Memory* memory_ = nullptr;  // Where the runner wants the parameters, if not on the host.
  std::unordered_map<const ir::Op*, std::unique_ptr<Runner>> single_ops_;
};

}  // namespace refluent::execution
