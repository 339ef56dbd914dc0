// The checkpoint that did best in evaluation.
#pragma once

#include "training/checkpoint.h"
#include "training/report.h"

namespace refluent::training {

class Best {
 public:
  /// `criterion` is that of --best-by, and `metrics` are the names of those that the job reports.
  Best(Checkpoint checkpoint, const std::optional<std::string>& criterion, const std::vector<std::string>& metrics);

  const Checkpoint& checkpoint() const { return checkpoint_; }

  /// Saves the state, and notes its figure in `progress`, if that is better than any before.
  void consider(const Report& evaluated, const Scope& scope, Progress& progress) const;

 private:
  Checkpoint checkpoint_;
  std::string metric_;
  bool prefers_greater_;
};

}  // namespace refluent::training
