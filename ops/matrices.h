// What linear algebra and its gradients are built from. Each works on the matrices in the last two axes.
#pragma once

#include "ops/support.h"

namespace refluent::inline ops {

inline Variable transposed(const Variable& a) { return moved(a, a.rank() - 1, a.rank() - 2); }
inline Sizes stack_sizes(const Variable& a) { return sizes_along(a, axis_range(0, a.rank() - 2)); }
inline Size shorter_side(const Variable& a) { return Size::min(a.size(-2), a.size(-1)); }

/// From `first` up to but without `last`.
Variable rows_of(const Variable& a, const Size& first, const Size& last);
Variable columns_of(const Variable& a, const Size& first, const Size& last);

/// Vectors in the last axis, as matrices.
Variable as_row(const Variable& vectors);
Variable as_column(const Variable& vectors);

/// A bool matrix that is true on the main diagonal of those of `a`.
Variable on_diagonal(const Variable& a);

/// The gap between 1 and the next float.
double epsilon_of(DType dtype);

/// For vectors of eigenvalues or singular values: how far apart rounding may have moved two that are equal.
Variable resolution_of(const Variable& values);

}  // namespace refluent::inline ops
