// The innermost loops of matrix products, for float and double.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/cpu/offsets.h"

namespace refluent::kernels::cpu {

/// The most rows of a product that are computed together, in registers.
inline constexpr int64_t kStripRows = 6;

/// Runs of memory that will be needed next. Strips ask for a few lines as they go, so the wait is hidden by arithmetic.
struct Lookahead {
  const std::byte* run = nullptr;
  int64_t runs = 0, run_bytes = 0, run_pitch = 0;
  int64_t done = 0;  // Bytes of this run.
  int64_t pace = 0;  // Lines for each `kLookaheadDepth` of the depth.
};
inline constexpr int64_t kLookaheadDepth = 16;

/// c[i][j] = the sum over k of a[i][a_depth[k]] * b(k, j), for a few rows i.
/// `b` is in panels, each some vectors wide. Its rows can be read up to a whole number of vectors.
template <typename T>
struct Strip {
  std::array<const T*, kStripRows> a;
  std::array<T*, kStripRows> c;
  const int64_t* a_depth;
  const T* b;
  int64_t b_row_pitch, panel_pitch;
  int64_t depth, columns;
  /// How many strips to compute. Each lies so much further than the last, and one more is prefetched.
  int64_t count, a_step, c_step;
  bool accumulates;  // Adds to `c`, where it would otherwise overwrite it.
  Lookahead* lookahead = nullptr;
};

/// c[i * c_pitch] = the dot product of `vector` with row i of `matrix`. Both are contiguous in depth.
template <typename T>
struct Dots {
  const T* matrix;
  const T* vector;
  T* c;
  int64_t matrix_pitch, c_pitch, rows, depth;
};

/// Copies rows `first` onward of a matrix into panels, and pads the last panel with zeros to whole vectors.
template <typename T>
struct Packing {
  const T* b;
  const Offsets& rows;
  int64_t first, depth, columns, column_pitch;
  T* panels;
  int64_t panel_width, panel_pitch;
};

template <typename T>
struct ProductKernels {
  int64_t lanes, panel_width;
  std::array<void (*)(const Strip<T>&), kStripRows + 1> strips;  // By rows.
  void (*dots)(const Dots<T>&);
  void (*pack)(const Packing<T>&);
  void (*add)(T* total, const T* part, int64_t count);
  void (*add_to_doubles)(double* total, const T* part, int64_t count);
};

/// The kernels for a product of so many rows. The fewer there are, the wider a panel fits in registers.
template <typename T>
ProductKernels<T> product_kernels(int64_t rows);

/// Strips of fewer rows cannot fill the multipliers.
inline constexpr int64_t kLeastStripRows = 4;

/// How many of the remaining rows the next strip takes.
constexpr int64_t strip_rows(int64_t remaining) {
  if (remaining <= kStripRows) return remaining;
  return std::clamp(remaining - kLeastStripRows, kLeastStripRows, kStripRows);
}

/// Computes any number of evenly spaced rows. `strip` has all but the rows' places.
template <typename T>
void multiply_rows(const ProductKernels<T>& kernels, int64_t rows, const T* a, int64_t a_pitch, T* c, int64_t c_pitch,
                   Strip<T> strip) {
  for (int64_t row = 0; row < rows;) {
    const int64_t height = strip_rows(rows - row);
    for (int64_t i = 0; i < height; ++i) {
      strip.a[i] = a + ((row + i) * a_pitch);
      strip.c[i] = c + ((row + i) * c_pitch);
    }
    strip.count = std::max<int64_t>(1, (rows - row - kLeastStripRows) / kStripRows);
    strip.a_step = height * a_pitch;
    strip.c_step = height * c_pitch;
    kernels.strips[height](strip);
    row += height * strip.count;
  }
}

}  // namespace refluent::kernels::cpu
