// Products and norms.
#pragma once

#include <string>
#include <vector>

#include "ops/axes.h"
#include "program/variable.h"

namespace refluent {

/// The products of the matrices in the last two axes, whose other axes broadcast. A vector is a row on the left and a
/// column on the right.
Variable matmul(const Input& x1, const Input& x2);

/// Swaps the last two axes.
Variable matrix_transpose(const Input& x);

/// Sums products over the last `count` axes of `x1` and the first `count` of `x2`.
Variable tensordot(const Input& x1, const Input& x2, int count = 2);
/// Sums products over pairs of axes. The result has the other axes of `x1`, then those of `x2`.
Variable tensordot(const Input& x1, const Input& x2, const Axes& axes1, const Axes& axes2);

/// The dot products of the vectors along an axis. The other axes broadcast.
Variable vecdot(const Input& x1, const Input& x2, int axis = -1);

/// A sum of products in Einstein's notation, as in NumPy: "bij,bjk->bik", "ii" or "...i,...i".
Variable einsum(const std::string& equation, const Variables& operands, Location location = Location::current());

namespace linalg {

struct VectorNormOptions {
  Axes axis = {};
  bool keepdims = false;
  /// Any number. Infinity gives the greatest magnitude, its negative the least, and 0 counts the elements that are not
  /// zero.
  double ord = 2;
};

/// sum(|x|^ord)^(1 / ord), whose gradient is 0 where it is 0. It overflows only if its result does.
Variable vector_norm(const Input& x, const VectorNormOptions& options = {});

}  // namespace linalg
}  // namespace refluent
