// A call's gradient block may hold for one order only, as a rule of JAX's does. Such a call has a number as its `once`,
// and each derivative that used the block passes through an identity that `spends` that number. A derivative of
// anything that depends smoothly on one of those goes through the call's body instead.
#pragma once

#include <optional>
#include <unordered_set>

#include "program/builder.h"

namespace refluent::ir {

/// The rules that some targets have used up.
class SpentRules {
 public:
  explicit SpentRules(Values targets = {}) : targets_(std::move(targets)) {}

  bool contains(const Op& call);

 private:
  Values targets_;
  std::optional<std::unordered_set<int64_t>> numbers_;  // Most programs never ask, and are spared the walk.
};

/// `derivative`, marked as coming from the call's gradient block if that holds only once.
Variable spending(const Op& call, const Variable& derivative);

}  // namespace refluent::ir
