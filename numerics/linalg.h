// Linear algebra on each matrix in the last two axes. docs/linear-algebra.md says where derivatives exist.
#pragma once

#include <optional>
#include <variant>

#include "program/variable.h"

namespace refluent::linalg {

// Solves. A singular matrix is an error when the program runs.

/// x in `a x = b`. A `b` of one axis is a vector, and any other holds matrices. The stacks broadcast.
Variable solve(const Input& a, const Input& b);
Variable inv(const Input& a);

struct TriangularOptions {
  /// The triangle that is read.
  bool upper = false;
  /// Solves with the transpose of `a`.
  bool transpose = false;
  /// Takes the diagonal for ones.
  bool unit_diagonal = false;
};

Variable solve_triangular(const Input& a, const Input& b, const TriangularOptions& options = {});

/// The determinant, which has every derivative at a singular matrix too.
Variable det(const Input& a);

struct Slogdet {
  Variable sign, logabsdet;
};

/// 0 and minus infinity for a singular matrix.
Slogdet slogdet(const Input& a);

// Factorisations. Those of a symmetric matrix take (a + a^T) / 2.

/// The lower triangle l with `a = l l^T`, or its transpose. It is an error unless `a` is positive definite; without
/// `check`, that matrix's result is all NaN.
Variable cholesky(const Input& a, bool upper = false, bool check = true);

struct Lu {
  Variable p, l, u;
};

/// `a = p l u`: a permutation matrix, a lower triangle with ones on its diagonal, and an upper triangle.
Lu lu(const Input& a);

struct Qr {
  Variable q, r;
};

/// `a = q r`: orthonormal columns and an upper triangle. With `complete`, q is square.
Qr qr(const Input& a, bool complete = false);

struct Eigh {
  Variable eigenvalues, eigenvectors;
};

/// Ascending eigenvalues, and eigenvectors as columns.
Eigh eigh(const Input& a);
Variable eigvalsh(const Input& a);

struct Svd {
  Variable u, s, vh;
};

/// `a = u diag(s) vh`, with descending s. With `full_matrices`, u and vh are square.
Svd svd(const Input& a, bool full_matrices = true);
Variable svdvals(const Input& a);

// Functions of a matrix.

/// Singular values up to `rtol` times the greatest count as zero. By default it is the longer side times epsilon.
Variable pinv(const Input& a, const std::optional<Operand>& rtol = std::nullopt);
Variable matrix_rank(const Input& a, const std::optional<Operand>& rtol = std::nullopt);

Variable matrix_power(const Input& a, int64_t exponent);
Variable matrix_exp(const Input& a);

enum class MatrixNorm : uint8_t { kFrobenius, kNuclear };

struct MatrixNormOptions {
  bool keepdims = false;
  /// 1 and infinity give the greatest sum of magnitudes in a column and in a row, and 2 the greatest singular value.
  /// Their negatives give the least.
  std::variant<MatrixNorm, double> ord = MatrixNorm::kFrobenius;
};

Variable matrix_norm(const Input& a, const MatrixNormOptions& options = {});

// Parts and products.

/// Diagonals above the main one have positive offsets.
Variable diagonal(const Input& a, int64_t offset = 0);
Variable trace(const Input& a, int64_t offset = 0, std::optional<DType> dtype = std::nullopt);

/// Of two vectors.
Variable outer(const Input& x1, const Input& x2);
/// Of the vectors of three elements along an axis. The other axes broadcast.
Variable cross(const Input& x1, const Input& x2, int axis = -1);

}  // namespace refluent::linalg
