// LU with partial pivoting, by halves. LAPACK factors only narrow panels, since it would need the whole matrix
// transposed, and then swap rows that are spread over all of it. The rest is products, which threads share well.
#include <numeric>

#include "kernels/lapack/problem.h"
#include "kernels/lapack/routines.h"

namespace refluent::kernels::lapack {
namespace {

constexpr int kPanelWidth = 32;

template <typename T>
struct Elimination {
  T* at(int64_t row, int64_t column) const { return matrix + (row * columns) + column; }

  /// Factors these columns, from their diagonal down.
  void factor(int first, int end) const {
    if (end - first <= kPanelWidth) return factor_panel(first, end - first);
    const int middle = first + ((end - first + kPanelWidth) / (2 * kPanelWidth) * kPanelWidth);
    factor(first, middle);
    eliminate(first, middle, end);
    factor(middle, end);
  }

  /// Applies the columns before `middle` to those after it. To BLAS, each block is transposed.
  void eliminate(int first, int middle, int end) const {
    const int done = middle - first;
    const int width = end - middle;
    const int below = rows - middle;
    const T one = 1;
    const T minus_one = -1;
    trsm_for<T>()("R", "U", "N", "U", &width, &done, &one, at(first, first), &columns, at(first, middle), &columns, 1,
                  1, 1, 1);
    if (below == 0) return;
    gemm_for<T>()("N", "N", &width, &below, &done, &minus_one, at(first, middle), &columns, at(middle, first), &columns,
                  &one, at(middle, middle), &columns, 1, 1);
  }

  void factor_panel(int first, int width) const {
    const int height = rows - first;
    for_each_in_tiles(height, width,
                      [&](int64_t i, int64_t j) { panel[(j * height) + i] = *at(first + i, first + j); });
    std::array<int, kPanelWidth> swaps{};
    int zero_pivot = 0;  // The factors are whole all the same.
    getrf_for<T>()(&height, &width, panel, &height, swaps.data(), &zero_pivot);
    for (int i = 0; i < width; ++i) {
      const int other = first + std::clamp(swaps.at(i) - 1, i, height - 1);
      if (other == first + i) continue;
      std::swap_ranges(at(other, 0), at(other, columns), at(first + i, 0));
      std::swap(order[other], order[first + i]);
      *sign = -*sign;
    }
    for_each_in_tiles(height, width,
                      [&](int64_t i, int64_t j) { *at(first + i, first + j) = panel[(j * height) + i]; });
  }

  int rows, columns;
  T *matrix, *panel;
  int64_t *order, *sign;
};

template <typename T>
Solver of_type(const Problem& problem) {
  size_t bytes = 0;
  const Room<T> panel(bytes, int64_t{problem.rows} * kPanelWidth);
  const auto run = [panel, rows = problem.rows, columns = problem.columns](Pointers arrays) {
    const Elimination<T> all{rows,
                             columns,
                             array_at<T>(arrays, 1),
                             panel.in(arrays),
                             array_at<int64_t>(arrays, 2),
                             array_at<int64_t>(arrays, 3)};
    *all.sign = 1;
    std::iota(all.order, all.order + rows, 0);
    const int steps = std::min(rows, columns);
    if (steps == 0) return;
    std::copy_n(array_at<T>(arrays, 0), int64_t{rows} * columns, all.matrix);
    all.factor(0, steps);
    if (columns > steps) all.eliminate(0, steps, columns);
  };
  return {run, bytes, is_short_elimination(problem)};
}

}  // namespace

Solver lu(const Problem& problem) {
  return problem.request.output().dtype == DType::kFloat32 ? of_type<float>(problem) : of_type<double>(problem);
}

}  // namespace refluent::kernels::lapack
