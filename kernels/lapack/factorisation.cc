// Cholesky, QR, and eigenvalue and singular value decompositions.
#include <cmath>
#include <limits>

#include "kernels/lapack/problem.h"
#include "kernels/lapack/routines.h"
#include "kernels/matrix_errors.h"

namespace refluent::kernels::lapack {
namespace {

constexpr int kQuery = -1;  // As the size of a workspace, it asks for the best one.

// LAPACK's iterations may never end on these.
template <typename T>
void require_finite(const T* elements, int64_t count) {
  if (!std::all_of(elements, elements + count, [](T x) { return std::isfinite(x); })) throw matrix_not_finite();
}

void require_converged(int status) {
  if (status != 0) throw not_converged();
}

// A float may have rounded the size down.
template <typename T>
int workspace_size(T answer) {
  return static_cast<int>(std::nextafter(answer, 2 * answer)) + 1;
}

/// The lower triangle of (a + a^T) / 2, with zeros above it. A symmetric matrix keeps its bits.
template <typename T>
void symmetric_part(const T* a, T* lower, int64_t side) {
  constexpr int64_t kTile = 32;
  for (int64_t top = 0; top < side; top += kTile) {
    const int64_t bottom = std::min(top + kTile, side);
    for (int64_t left = 0; left <= top; left += kTile) {
      for (int64_t i = top; i < bottom; ++i) {
        for (int64_t j = left; j < std::min(left + kTile, i + 1); ++j) {
          const T own = a[(i * side) + j];
          lower[(i * side) + j] = own + ((a[(j * side) + i] - own) / 2);
        }
      }
    }
    for (int64_t i = top; i < bottom; ++i) std::fill(lower + (i * side) + i + 1, lower + ((i + 1) * side), T{0});
  }
}

template <typename T>
void identity(T* matrix, int64_t rows, int64_t columns) {
  for_each_in_tiles(rows, columns, [=](int64_t i, int64_t j) { matrix[(i * columns) + j] = i == j ? 1 : 0; });
}

/// Whether to negate a vector, so that every library and device gives it one sign: its first large element is positive.
template <typename T>
bool points_backwards(const T* vector, int64_t length) {
  // No ratio that matrices of small whole numbers are likely to have.
  constexpr T kLarge = 0.739;
  T greatest = 0;
  for (int64_t i = 0; i < length; ++i) greatest = std::max(greatest, std::abs(vector[i]));
  const T* first = std::find_if(vector, vector + length, [&](T x) { return std::abs(x) > kLarge * greatest; });
  return first != vector + length && *first < 0;
}

template <typename T>
void negate(T* vector, int64_t length, int64_t stride = 1) {
  for (int64_t i = 0; i < length; ++i) vector[i * stride] = 0 - vector[i * stride];
}

template <typename T>
Solver cholesky(const Problem& problem) {
  const auto run = [side = problem.rows, is_lenient = problem.flag("lenient")](Pointers arrays) {
    if (side == 0) return;
    T* factor = array_at<T>(arrays, 1);
    symmetric_part(array_at<T>(arrays, 0), factor, side);
    int order = 0;
    potrf_for<T>()("U", &side, factor, &side, &order, 1);
    bool is_sound = order == 0;
    for (int64_t i = 0; i < side && is_sound; ++i) is_sound = std::isfinite(factor[i * (side + 1)]);
    if (is_sound) return;
    // Some LAPACKs stop at a pivot that is NaN, and others go on.
    const bool is_indefinite = order != 0 && !std::isnan(factor[(order - 1) * (int64_t{side} + 1)]);
    if (!is_lenient) throw is_indefinite ? indefinite_matrix(order) : matrix_not_finite();
    std::fill_n(factor, int64_t{side} * side, std::numeric_limits<T>::quiet_NaN());
  };
  return {run, 0, is_short_elimination(problem)};
}

template <typename T>
Solver qr(const Problem& problem) {
  const int rows = problem.rows;
  const int columns = problem.columns;
  const int steps = std::min(rows, columns);
  const int inner = problem.flag("complete") ? rows : steps;
  if (steps == 0) return {[=](Pointers arrays) { identity(array_at<T>(arrays, 1), rows, inner); }};
  T to_factor = 0;
  T to_form = 0;
  int unused = 0;
  geqrf_for<T>()(&rows, &columns, nullptr, &rows, nullptr, &to_factor, &kQuery, &unused);
  orgqr_for<T>()(&rows, &inner, &steps, nullptr, &rows, nullptr, &to_form, &kQuery, &unused);
  const int work_size = workspace_size(std::max(to_factor, to_form));
  size_t bytes = 0;
  const Room<T> by_columns(bytes, int64_t{rows} * std::max(columns, inner));
  const Room<T> scales(bytes, steps);
  const Room<T> work(bytes, work_size);
  const auto run = [=](Pointers arrays) {
    T* packed = by_columns.in(arrays);
    T* r = array_at<T>(arrays, 2);
    int status = 0;
    transpose(array_at<T>(arrays, 0), packed, columns, rows);
    geqrf_for<T>()(&rows, &columns, packed, &rows, scales.in(arrays), work.in(arrays), &work_size, &status);
    for_each_in_tiles(inner, columns,
                      [=](int64_t i, int64_t j) { r[(i * columns) + j] = i <= j ? packed[(j * rows) + i] : 0; });
    orgqr_for<T>()(&rows, &inner, &steps, packed, &rows, scales.in(arrays), work.in(arrays), &work_size, &status);
    transpose(packed, array_at<T>(arrays, 1), rows, inner);
  };
  return {run, bytes};
}

template <typename T>
Solver eigh(const Problem& problem) {
  const int side = problem.rows;
  if (side == 0) return {[](Pointers /*arrays*/) {}};
  const bool has_vectors = !problem.flag("values_only");
  const Option job = has_vectors ? "V" : "N";
  T best = 0;
  int integer_size = 0;
  int unused = 0;
  syevd_for<T>()(job, "U", &side, nullptr, &side, nullptr, &best, &kQuery, &integer_size, &kQuery, &unused, 1, 1);
  const int work_size = workspace_size(best);
  size_t bytes = 0;
  const Room<T> by_columns(bytes, int64_t{side} * side);
  const Room<T> work(bytes, work_size);
  const Room<int> integers(bytes, integer_size);
  const auto run = [=](Pointers arrays) {
    T* vectors = by_columns.in(arrays);
    require_finite(array_at<T>(arrays, 0), int64_t{side} * side);
    symmetric_part(array_at<T>(arrays, 0), vectors, side);
    int status = 0;
    syevd_for<T>()(job, "U", &side, vectors, &side, array_at<T>(arrays, 1), work.in(arrays), &work_size,
                   integers.in(arrays), &integer_size, &status, 1, 1);
    require_converged(status);
    if (!has_vectors) return;
    for (int64_t i = 0; i < side; ++i) {
      if (points_backwards(vectors + (i * side), side)) negate(vectors + (i * side), side);
    }
    transpose(vectors, array_at<T>(arrays, 2), side, side);
  };
  return {run, bytes};
}

// LAPACK factors the transpose, whose left vectors by columns are our right ones by rows.
template <typename T>
Solver svd(const Problem& problem) {
  const int rows = problem.rows;
  const int columns = problem.columns;
  const int count = std::min(rows, columns);
  const bool has_vectors = !problem.flag("values_only");
  const bool complete = problem.flag("complete");
  const int left = complete ? rows : count;
  const int right = complete ? columns : count;
  if (count == 0) {
    return {[=](Pointers arrays) {
      if (!has_vectors) return;
      identity(array_at<T>(arrays, 2), rows, left);
      identity(array_at<T>(arrays, 3), right, columns);
    }};
  }
  const Option job = !has_vectors ? "N" : complete ? "A" : "S";
  T best = 0;
  int unused = 0;
  gesdd_for<T>()(job, &columns, &rows, nullptr, &columns, nullptr, nullptr, &columns, nullptr, &left, &best, &kQuery,
                 nullptr, &unused, 1);
  const int work_size = workspace_size(best);
  size_t bytes = 0;
  const Room<T> copy(bytes, int64_t{rows} * columns);
  const Room<T> work(bytes, work_size);
  const Room<int> integers(bytes, int64_t{8} * count);
  const auto run = [=](Pointers arrays) {
    require_finite(array_at<T>(arrays, 0), int64_t{rows} * columns);
    std::copy_n(array_at<T>(arrays, 0), int64_t{rows} * columns, copy.in(arrays));
    T* u = has_vectors ? array_at<T>(arrays, 2) : nullptr;
    T* vh = has_vectors ? array_at<T>(arrays, 3) : nullptr;
    int status = 0;
    gesdd_for<T>()(job, &columns, &rows, copy.in(arrays), &columns, array_at<T>(arrays, 1), vh, &columns, u, &left,
                   work.in(arrays), &work_size, integers.in(arrays), &status, 1);
    require_converged(status);
    for (int64_t i = 0; i < count && has_vectors; ++i) {
      if (!points_backwards(vh + (i * columns), columns)) continue;
      negate(vh + (i * columns), columns);
      negate(u + i, rows, left);
    }
  };
  return {run, bytes};
}

template <typename T>
Solver of_type(const Problem& problem) {
  switch (problem.request.kind) {
    case ir::OpKind::kCholesky:
      return cholesky<T>(problem);
    case ir::OpKind::kLu:
      return lu(problem);
    case ir::OpKind::kQr:
      return qr<T>(problem);
    case ir::OpKind::kEigh:
      return eigh<T>(problem);
    case ir::OpKind::kSvd:
      return svd<T>(problem);
    default:
      ir::fail("LAPACK has no kernel for {}", ir::info(problem.request.kind).name);
  }
}

}  // namespace

Solver factorisation(const Problem& problem) {
  return problem.request.output().dtype == DType::kFloat32 ? of_type<float>(problem) : of_type<double>(problem);
}

}  // namespace refluent::kernels::lapack
