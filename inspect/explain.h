#pragma once

#include <optional>
#include <string>
#include <vector>

#include "executor/executor.h"

namespace refluent {

struct ExplainOptions {
  /// With feeds, even none, the program also runs, to measure each gradient.
  std::optional<Feed> feed = std::nullopt;
  /// Read, and never written. A parameter that it lacks takes its initial value.
  Scope scope = {};
  ExecutorOptions executor = {};
  /// As in `RunOptions`.
  std::function<void()> poll = nullptr;
};

/// How a loss depends on one parameter.
struct ParameterReport {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;
  /// Whether the loss has a gradient with respect to it.
  bool reached = false;
  /// The Euclidean norm of that gradient, if there were feeds.
  std::optional<double> norm = std::nullopt;
  /// Why it would not train: the op that cuts its path, the op at which its gradient became zero, or that it is frozen.
  /// Empty if nothing is amiss.
  std::string reason;
};

struct Explanation {
  /// One for each parameter, in the order that they were declared.
  std::vector<ParameterReport> parameters;
};

/// Says which parameters the loss reaches, and what stops the others. The program may have a backward pass or not, and
/// neither it nor the scope changes.
Explanation explain(const Program& program, const Fetch& loss, const ExplainOptions& options = {});

/// A table with a row for each parameter.
std::string to_string(const Explanation& explanation);

}  // namespace refluent
