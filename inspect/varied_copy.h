// What the gradient checker works on.
#pragma once

#include <array>

#include "graph/ir.h"
#include "inspect/gradient_check.h"

namespace refluent::inspect {

/// The steps for finite differences. The best depends on the curvature, and on how near a kink lies. A wrong derivative
/// fails at all of them.
inline constexpr std::array kSteps = {1e-5, 1e-6, 1e-7, 1e-4};

/// A float64 copy of a program, whose values can be moved along random directions.
class VariedCopy {
 public:
  VariedCopy(const Program& original, const GradientCheckOptions& options);

  const Program& program() const { return program_; }
  ir::Graph& graph() const;
  /// The copy's own value. It is an error if that lies inside a block.
  ir::Value* find(const Fetch& fetch) const;

  /// A new float64 input of the copy.
  Variable new_input(const Shape& shape) const;
  /// Random weights, whose magnitudes lie in [0.5, 1.5) so that no element is overlooked.
  Variable direction(const Sizes& sizes);
  /// Makes every op that reads the value read `value + distance * direction` instead, and returns that.
  Variable vary(ir::Value* value, const Variable& distance);

  /// The elements of the fetches, one after another, added up over the ranks if the program has an all_reduce.
  std::vector<double> evaluate(const std::vector<Fetch>& fetches, const Feed& feed, bool check_numerics = false) const;
  /// Their central differences by an input that is fed zero.
  std::vector<double> differences(const std::vector<Fetch>& fetches, Feed feed, const Variable& distance,
                                  double step) const;
  /// How far a slope is from its estimate, as a fraction of what is allowed. `scale` is the largest value in sight.
  double excess(double slope, double estimate, double scale, double step) const;

 private:
  Program program_;
  GradientCheckOptions options_;
  Executor executor_;
  Scope scope_;
  int64_t draws_ = 0;
  bool communicates_ = false;
};

}  // namespace refluent::inspect
