#pragma once

#include "executor/scope_transaction.h"
#include "passes/counters.h"

namespace refluent::execution {

/// An optimizer counts the steps of each parameter, since some may miss steps that others take. Where a run advances
/// several counters alike and finds them equal, it computes with one of them, their leader. The scope then holds one
/// value under all of their names, until something changes only some.
class SharedCounters {
 public:
  /// Takes note of the parameter if it is a counter. `argument` and `result` are its places in the fragment.
  void consider(const ir::Parameter& parameter, const passes::Fragment& fragment, size_t argument, size_t result);

  /// Chooses the leaders for one run, whose transaction writes. What it gives tells one choice from another.
  const ir::Integers& choose_leaders(const ScopeTransaction& transaction);

  // The rest is for the last choice.

  /// Makes ops read each follower's leader instead, and leaves the follower's own argument as it is.
  void apply_to(passes::Fragment& fragment) const;
  /// The place of the argument that stands for this one, if another does.
  std::optional<size_t> leader_of(size_t argument) const;
  /// How many of the run's parameters have the very value in the scope that this argument has.
  int64_t names_of(size_t argument) const;
  void stage_aliases(ScopeTransaction& transaction) const;

 private:
  struct Counter {
    const ir::Parameter* parameter;
    size_t argument, result;
    passes::Course course;
    size_t pace;  // The same for all with the same moves and the same initial value.
    const Stored* stored = nullptr;
    int64_t names = 1;
  };

  std::vector<Counter> counters_;
  std::vector<size_t> paces_;    // The first counter of each.
  std::vector<int64_t> places_;  // By argument: which counter it is, or -1.
  ir::Integers leaders_;         // By counter.
};

}  // namespace refluent::execution
