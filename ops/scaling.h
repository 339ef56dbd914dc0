// Keeps sums of powers and long products in range wherever their results are. float32 is widened, and float64, which
// has nothing wider, is scaled by powers of two, which round nothing.
#pragma once

#include "ops/support.h"
#include "program/weak_types.h"

namespace refluent::inline ops {

inline Variable widened(const Variable& x) { return ir::in_working_precision(x); }

/// A factor that puts the squares of some floats, and their sum, well inside the range of float64. It is 1 for all but
/// extreme float64 values, and is a constant to every gradient.
class SquaresScale {
 public:
  /// One factor for each sum along `axes`, which are kept. Huge values are multiplied by `down`, and tiny ones by `up`.
  SquaresScale(const Variable& x, const Axes& axes, double down = kDown, double up = kUp);
  /// One scalar for all the elements of all the values.
  explicit SquaresScale(const Variables& values);

  /// `x` times the factor, as float64.
  Variable applied(const Variable& x) const;
  /// A float64 result that is in proportion to the scaled values, without the factor.
  Variable removed(const Variable& result) const;

 private:
  static constexpr double kDown = 0x1p-600;
  static constexpr double kUp = 0x1p600;

  Variable factor_;  // Left out where widening is enough.
};

/// The factors along the last axis of the float64 `x`, each times a power of two. Their product stays as it is, but if
/// it is in range then so are the products of the first and of the last few, which its gradient is made of.
Variable balanced_factors(const Variable& x);

}  // namespace refluent::inline ops
