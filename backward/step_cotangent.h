#pragma once

#include "graph/ir.h"
#include "program/program.h"

namespace refluent::ir {

/// The cotangent of a loop's stacked output, as a formula for one step. A loss such as sum(states ** 2) has one that is
/// an elementwise function of the stack itself, which would otherwise have to be stored.
class StepCotangent {
 public:
  /// `given` is the cotangent's value or its mask, and may be not valid.
  StepCotangent(const Op& loop, const Variable& given);

  /// False if the cotangent is no such function, or needs no stack as it is.
  bool exists() const { return !ops_.empty(); }
  /// The other values in the formula that have an axis for the steps, which may be of size 1.
  const Values& sequences() const { return sequences_; }

  /// Appends the formula, given the results of the loop's body and a slice of each of the `sequences`.
  Variable build(const Program& program, const Values& results, std::span<const Variable> slices) const;

 private:
  std::vector<const Op*> ops_;
  Values stacks_;
  Values sequences_;
};

}  // namespace refluent::ir
