// One matrix of a request, and what the kernels for it share.
#pragma once

#include <algorithm>
#include <functional>
#include <span>

#include "kernels/device.h"

namespace refluent::kernels::lapack {

/// The dense arrays of one member of the stack: the inputs, the outputs and then the scratch memory.
using Pointers = std::span<std::byte* const>;

/// Sizes are those of the first input's matrices.
struct Problem {
  const Request& request;
  int rows, columns;

  bool flag(std::string_view name) const { return request.attributes.flag(name); }
};

struct Solver {
  std::function<void(Pointers)> run;
  size_t scratch_bytes = 0;
  bool is_faster_alone = false;  // Than on several threads.
};

/// An array within the scratch memory.
template <typename T>
class Room {
 public:
  /// Takes the next `count` elements, and adds them to `bytes`.
  Room(size_t& bytes, int64_t count) : offset_(bytes) {
    constexpr size_t kAlignment = 64;
    bytes += (std::max<int64_t>(count, 1) * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
  }
  T* in(Pointers pointers) const { return reinterpret_cast<T*>(pointers.back() + offset_); }

 private:
  size_t offset_;
};

template <typename T>
T* array_at(Pointers pointers, size_t place) {
  return reinterpret_cast<T*>(pointers[place]);
}

/// Calls `visit(i, j)` for each place of a matrix, in tiles that stay in the cache whichever way they are read.
template <typename Visit>
void for_each_in_tiles(int64_t rows, int64_t columns, Visit visit) {
  constexpr int64_t kTile = 16;
  for (int64_t top = 0; top < rows; top += kTile) {
    for (int64_t left = 0; left < columns; left += kTile) {
      const int64_t right = std::min(left + kTile, columns);
      for (int64_t i = top; i < std::min(top + kTile, rows); ++i) {
        for (int64_t j = left; j < right; ++j) visit(i, j);
      }
    }
  }
}

/// `to` has `rows` and `columns`, and `from` the reverse.
template <typename T>
void transpose(const T* from, T* to, int64_t rows, int64_t columns) {
  for_each_in_tiles(rows, columns, [=](int64_t i, int64_t j) { to[(i * columns) + j] = from[(j * rows) + i]; });
}

/// Elimination is a chain of narrow panels, and below this size threads wait for each other more than they help.
inline bool is_short_elimination(const Problem& problem) {
  return int64_t{problem.rows} * problem.columns <= int64_t{400} * 400;
}

Solver lu(const Problem& problem);
/// For the primitives of the trait kMatrix: those of one operand, and the solves.
Solver factorisation(const Problem& problem);
Solver substitution(const Problem& problem);

}  // namespace refluent::kernels::lapack
