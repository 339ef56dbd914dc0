// The distinct elements of the flattened array, ascending. Each NaN is distinct. Only a run decides how many there are.
#pragma once

#include "program/variable.h"

namespace refluent {

struct Unique {
  Variable values;
  /// The place of each one's first occurrence, which has its gradient.
  Variable indices;
  /// For each element of the array, its place among `values`.
  Variable inverse_indices;
  Variable counts;
};

/// A run computes only the members that it needs.
Unique unique_all(const Input& x);

}  // namespace refluent
