// One batch, on every rank.
#pragma once

#include <functional>

#include "kernels/communicator.h"
#include "training/objective.h"
#include "transforms/reduction.h"

namespace refluent::training {

/// What a step found. It is the same on every rank.
struct StepOutcome {
  std::vector<double> metrics;  // Of the whole batch.
  int stop = 0;                 // The greatest of the ranks' requests to stop.
};

/// Asked before each step. A positive number, such as that of a signal, ends the job on every rank after that step.
using StopRequest = std::function<int()>;

class Stepper {
 public:
  /// It rewrites the program.
  Stepper(const Program& program, const Objective& objective, const transforms::Inputs& inputs,
          const std::optional<std::string>& reduction, const ExecutorOptions& executor, StopRequest stop_request);

  struct Reported {
    std::string name;
    bool adds_up = false;  // Over batches. Otherwise it is averaged by their rows.
  };
  const std::vector<Reported>& reported() const { return reported_; }

  /// Refuses data that lacks an input, or whose batches some input cannot take.
  void require_fit(const Dataset& data, int64_t batch_size, bool trains) const;

  /// If a loss or a gradient is not finite, it changes nothing and throws a `SharedError` that says where that arose.
  StepOutcome train(const Dataset& data, const Order& order, RowRange batch, const Scope& scope) const;
  /// Runs the test clone, which changes nothing but the count of its draws.
  StepOutcome evaluate(const Dataset& data, RowRange batch, const Scope& scope) const;

 private:
  void require_rows(const Dataset& data, int64_t batch_size, const ir::Value* input) const;
  Feed feed_for(const Dataset& data, const Order& order, RowRange batch) const;
  Variable summarize(const std::vector<Variable>& parts) const;
  std::string replay(const Feed& feed, const Scope& scope) const;

  Program program_;
  StopRequest stop_request_;
  Program test_;
  Feed fixed_;
  ExecutorOptions options_;
  Executor executor_;
  kernels::Communicator& ranks_ = kernels::communicator();
  bool is_by_hand_;
  int64_t least_rows_ = 1;

  std::vector<Reported> reported_;
  Variables watched_;  // What must be finite.
  Variable train_summary_;
  Variable test_summary_;
};

}  // namespace refluent::training
