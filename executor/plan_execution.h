#pragma once

#include "executor/context.h"
#include "lowering/plan.h"

namespace refluent::execution {

/// Takes and gives arrays in the device's memory. Each result that `commit_plan` writes is not valid.
Arrays run_plan(Context& context, Plan& plan, const Arrays& arguments);

/// Overwrites arguments with their updates. It must directly follow `run_plan`, and cannot fail.
void commit_plan(Context& context, Plan& plan);

/// A plan on the host, with a fixed place for each argument and result. It keeps its stacks from run to run, so it
/// allocates only to grow one. It lasts until the context runs another plan, or gives up its arena.
class Repetition {
 public:
  /// `results` has a place for each of the plan's that has a buffer.
  Repetition(Context& context, Plan& plan, const Arrays& arguments, std::span<std::byte* const> results);
  Repetition(const Repetition&) = delete;
  Repetition& operator=(const Repetition&) = delete;
  ~Repetition();

  void run();
  /// As `commit_plan`.
  void commit();

  // What the last run left in one of the plan's stacks.
  int64_t steps_in(int stack) const;
  std::span<const std::byte> bytes_in(int stack) const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace refluent::execution
