#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "program/program.h"

namespace refluent {

/// One step of a `StaticRNN`. Sequences and initial memories may be built within the step, if they do not depend on it.
class Step {
 public:
  /// This step's slice along axis 0 of `sequence`.
  Variable input(const Input& sequence);
  /// A value that passes from step to step, starting as `initial`.
  Variable memory(const Input& initial);
  /// Sets what a memory holds at the next step. Each memory needs this once.
  void update(const Input& memory, const Input& next);
  /// Adds an output, which is stacked over the steps.
  void output(const Input& value);

 private:
  friend class StaticRNN;
  struct State;
  State& open() const;

  std::shared_ptr<State> state_;
};

struct StaticRNNOptions {
  /// As for `scan`.
  bool recompute = false;
};

/// A `scan` that is declared piece by piece.
class StaticRNN {
 public:
  StaticRNN(const Program& program, const std::function<void(Step&)>& body, const StaticRNNOptions& options = {},
            Location location = Location::current());

  /// For callers that cannot pass a function: `begin`, build the step, then `end`, or `abandon` after a failure.
  explicit StaticRNN(const StaticRNNOptions& options = {}) : options_(options) {}
  void begin(const Program& program, Location location = Location::current());
  Step& step() { return step_; }
  void end();
  void abandon();

  /// The stacked outputs, in the order that they were added.
  const Variables& outputs() const;
  Variable output(size_t index = 0) const;

 private:
  StaticRNNOptions options_;
  Step step_;
  std::optional<Variables> outputs_;
};

}  // namespace refluent
