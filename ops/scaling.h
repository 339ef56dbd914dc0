// Keeps sums of powers and long products in range wherever their results are. float32 is widened, and float64, which
// has nothing wider, is scaled by powers of two, which round nothing.
#pragma once

#include "ops/support.h"
#include "program/weak_types.h"

namespace refluent::inline ops {

inline Variable widened(const Variable& x) { return ir::in_working_precision(x); }

/// A factor that puts the squares of some floats, and their sum, well inside the range of float64. It is a constant to
/// every gradient.
class SquaresScale {
 public:
  /// One factor for each sum along `axes`, which are kept. Huge values are multiplied by `down`, and tiny ones by `up`.
  SquaresScale(const Variable& x, const Axes& axes, double down = 0x1p-600, double up = 0x1p600);
  /// One scalar for all the elements of all the values.
  explicit SquaresScale(const Variables& values);

  /// True for values that float64 holds the squares of as they are.
  bool only_widens() const { return !factor_.valid(); }
  /// `x` times the factor, as float64.
  Variable applied(const Variable& x) const;
  /// A float64 result that is in proportion to the scaled values, without the factor.
  Variable removed(const Variable& result) const;

 private:
  Variable factor_;
};

/// The factors along the last axis of the float64 `x`, each times a power of two. Their product stays as it is, but if
/// it is in range then so are the products of the first and of the last few, which its gradient is made of.
Variable balanced_factors(const Variable& x);

}  // namespace refluent::inline ops
