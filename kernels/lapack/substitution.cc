// Solves with a triangle, or with the two of an LU factorisation.
#include "kernels/lapack/problem.h"
#include "kernels/lapack/routines.h"
#include "kernels/matrix_errors.h"

namespace refluent::kernels::lapack {
namespace {

struct Triangle {
  bool upper, transposed, unit;
};

/// Replaces the `count` columns of `x`. To BLAS both are transposed, so it solves from the right.
template <typename T>
void substitute(const T* matrix, int side, Triangle triangle, T* x, int count) {
  for (int64_t i = 0; i < side && !triangle.unit; ++i) {
    if (matrix[i * (side + 1)] == 0) throw singular_matrix(i);
  }
  if (side == 0 || count == 0) return;
  const Option half = triangle.upper ? "L" : "U";
  const Option diagonal = triangle.unit ? "U" : "N";
  const T one = 1;
  if (count == 1) {
    trsv_for<T>()(half, triangle.transposed ? "N" : "T", diagonal, &side, matrix, &side, x, &count, 1, 1, 1);
  } else {
    trsm_for<T>()("R", half, triangle.transposed ? "T" : "N", diagonal, &count, &side, &one, matrix, &side, x, &count,
                  1, 1, 1, 1);
  }
}

template <typename T>
Solver solve_triangular(const Problem& problem, int count) {
  const Triangle triangle{problem.flag("upper"), problem.flag("transpose"), problem.flag("unit")};
  return {[=, side = problem.rows](Pointers arrays) {
    std::copy_n(array_at<T>(arrays, 1), int64_t{side} * count, array_at<T>(arrays, 2));
    substitute(array_at<T>(arrays, 0), side, triangle, array_at<T>(arrays, 2), count);
  }};
}

template <typename T>
Solver solve(const Problem& problem, int count) {
  const int side = problem.rows;
  const bool transposed = problem.flag("transpose");
  size_t bytes = 0;
  const Room<T> unordered(bytes, transposed ? int64_t{side} * count : 0);
  const auto run = [=](Pointers arrays) {
    const T* factors = array_at<T>(arrays, 1);
    const std::span order(array_at<int64_t>(arrays, 2), side);
    const T* b = array_at<T>(arrays, 3);
    T* x = array_at<T>(arrays, 4);
    for (const int64_t row : order) {
      if (row < 0 || row >= side) throw Error(ErrorKind::kIndex, index_out_of_range(row, side));
    }
    if (!transposed) {
      for (int64_t i = 0; i < side; ++i) std::copy_n(b + (order[i] * count), count, x + (i * count));
      substitute(factors, side, {.upper = false, .unit = true}, x, count);
      substitute(factors, side, {.upper = true}, x, count);
      return;
    }
    T* rows = unordered.in(arrays);
    std::copy_n(b, int64_t{side} * count, rows);
    substitute(factors, side, {.upper = true, .transposed = true}, rows, count);
    substitute(factors, side, {.upper = false, .transposed = true, .unit = true}, rows, count);
    for (int64_t i = 0; i < side; ++i) std::copy_n(rows + (i * count), count, x + (order[i] * count));
  };
  return {run, bytes};
}

template <typename T>
Solver of_type(const Problem& problem) {
  const auto count = static_cast<int>(problem.request.output().shape.back());
  return problem.request.kind == ir::OpKind::kSolve ? solve<T>(problem, count) : solve_triangular<T>(problem, count);
}

}  // namespace

Solver substitution(const Problem& problem) {
  return problem.request.output().dtype == DType::kFloat32 ? of_type<float>(problem) : of_type<double>(problem);
}

}  // namespace refluent::kernels::lapack
