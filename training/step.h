// One batch, on every rank.
#pragma once

#include <functional>

#include "kernels/communicator.h"
#include "training/objective.h"
#include "transforms/data_parallel.h"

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
  /// It rewrites the program. Each rank runs its rows of a batch in up to that many `parts`.
  Stepper(const Program& program, const Objective& objective, const transforms::Inputs& inputs,
          const std::optional<std::string>& reduction, int64_t parts, const ExecutorOptions& executor,
          StopRequest stop_request);

  struct Reported {
    std::string name;
    bool adds_up = false;  // Over batches. Otherwise it is averaged by their rows.
  };
  const std::vector<Reported>& reported() const { return reported_; }

  /// Whether a batch of one row may fail, as it does in a batch norm of vectors.
  bool needs_pairs() const { return needs_pairs_; }

  /// Refuses data that lacks an input, or whose batches some input cannot take.
  void require_fit(const Dataset& data, const std::vector<int64_t>& batch_sizes, bool trains) const;

  /// If a loss, a gradient or the new state is not finite, it changes nothing and throws a `SharedError` that says
  /// where that arose.
  StepOutcome train(const Dataset& data, const Order& order, RowRange batch, double rate_factor,
                    const Scope& scope) const;
  /// Runs the test clone, which changes nothing but the count of its draws.
  StepOutcome evaluate(const Dataset& data, RowRange batch, const Scope& scope) const;

 private:
  /// One run of a step.
  struct Part {
    Feed feed;
    RunOptions options;
  };
  /// The numbers that a run gives, added up over the ranks; and what must be finite if it is not to fail.
  struct Summary {
    Variable numbers;
    Variables watched = {};
    Variables state = {};
  };

  void build_summaries(const Objective& objective, const ir::Values& metrics, const Variable& share);
  Summary summarize(Variables parts, const Variables& watched, const Variables& state, const Variable& share) const;
  void require_rows(const Dataset& data, int64_t batch_size, const ir::Value* input) const;
  std::vector<RowRange> split(RowRange batch) const;
  std::vector<Part> prepare(const Program& program, const Dataset& data, const Order& order, RowRange batch,
                            const Scope& scope) const;
  void add_totals(const Program& program, std::vector<Part>& parts, const Scope& scope) const;
  std::vector<Fetched> run(const Program& program, const Summary& summary, std::vector<Fetch> fetches, const Part& part,
                           const Scope& scope, StepOutcome& outcome) const;

  Program program_;
  StopRequest stop_request_;
  Program test_;
  Program initializer_;  // Updates nothing, so that a run of it only gives the parameters their first values.
  Feed fixed_;
  ExecutorOptions options_;
  Executor executor_;
  kernels::Communicator& ranks_ = kernels::communicator();
  bool is_by_hand_;
  int64_t parts_;
  int64_t least_rows_ = 1;
  bool needs_pairs_ = false;
  bool varies_rate_;
  transforms::Accumulation accumulation_;

  std::vector<Reported> reported_;
  Summary early_part_;
  Summary last_part_;
  Summary evaluation_;
};

}  // namespace refluent::training
