#pragma once

#include <list>
#include <unordered_set>

#include "base/recent.h"
#include "executor/generic_plan.h"
#include "executor/plan_execution.h"

namespace refluent::execution {

/// Runs a fragment on arguments of any shapes, with a cached plan for each set of shapes. Those plans are bound
/// from a few generic ones.
///
/// Where a size depends on what the run computes, the plan goes only as far as that size. The rest is a fragment with a
/// runner of its own, which is planned once the size is known.
class Runner {
 public:
  /// The first `varying` arguments have other values at each call, as those of a loop's body do. No plan is keyed by
  /// one.
  Runner(Context& context, passes::Fragment fragment, Overwrites overwrites = {}, size_t varying = 0);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  struct Outcome {
    /// Each has memory of its own, on the device. Those that `commit` writes over an argument are not valid.
    Arrays results;
    Plan* last_plan = nullptr;
    Arrays last_arguments;

    /// Must be called before anything else runs, if at all.
    void commit(Context& context) const { commit_plan(context, *last_plan); }
  };

  /// The arguments may lie on the host or the device.
  Outcome run(Arrays arguments);

  /// The plan for such arguments, or null if one does not do all of the work. It lasts until the next call of either.
  Plan* sole_plan(const Arrays& arguments);
  /// Whether an argument's elements choose the plan, and not only its shape.
  bool decides_sizes(size_t argument) const { return decides_sizes_[argument]; }

 private:
  struct Stage;

  Stage& stage_for(const Arrays& arguments);
  std::vector<passes::Fact> facts_of(const Arrays& arguments) const;
  std::optional<Plan> bind_generic(std::vector<passes::Fact> facts);
  std::unique_ptr<Stage> compile(const Arrays& arguments);

  Context& context_;
  passes::Fragment fragment_;
  Overwrites overwrites_;
  std::vector<bool> decides_sizes_;
  ir::Integers key_;
  Recent<ir::Integers, std::unique_ptr<Stage>> stages_;
  /// By which sizes are which symbols, and what the others are. The last that served comes first.
  Recent<ir::Integers, std::list<GenericPlan>> generics_;
};

}  // namespace refluent::execution
