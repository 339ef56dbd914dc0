// The instruction set of the tile interpreter. A tile is a small block of a region's rows and columns.
#pragma once

#include <array>
#include <optional>

#include "kernels/native/routine.h"
#include "kernels/reference/reference.h"

namespace refluent::kernels::cpu {

/// Which of a tile's two axes a value varies along. The bits of two operands' forms combine into their result's.
enum Form : uint8_t { kUniform = 0, kPerRow = 1, kPerColumn = 2, kFull = 3 };

struct Tile {
  /// How many elements a value of some form has. One for each row counts as a single row of them.
  struct Extent {
    int64_t rows = 1, columns = 1, count = 1;
  };

  void resize(int64_t rows, int64_t columns) {
    extents[kPerRow] = {1, rows, rows};
    extents[kPerColumn] = {1, columns, columns};
    extents[kFull] = {rows, columns, rows * columns};
  }

  /// Where each array's part of the tile starts, and where the registers and constants do.
  std::byte** bases = nullptr;
  std::array<Extent, 4> extents;
  /// For inputs in pieces: the kernel's own pointers, and which tile this is along each axis.
  std::byte* const* pointers = nullptr;
  const int64_t* index = nullptr;
};

struct Operand {
  template <typename T>
  T* at(const Tile& tile) const {
    return reinterpret_cast<T*>(tile.bases[base] + offset);
  }

  int32_t base = 0;
  /// Masks an element's index. It is zero for a splat: one value, repeated over `kSplatBytes`.
  int32_t index_mask = -1;
  int64_t offset = 0;
};

/// The most that a step reads from an operand at a time.
inline constexpr int64_t kSplatBytes = 256;

/// The distances between the rows and between the columns of a block, in elements.
struct Pitch {
  /// The row pitch of a register, which is however many columns the tile has.
  static constexpr int64_t kDense = std::numeric_limits<int64_t>::min();

  Pitch resolved(int64_t columns) const { return {row == kDense ? columns : row, column}; }

  int64_t row = kDense, column = 1;
};

/// Copies a block of elements. Its source is either disjoint from its destination, or the same.
using BlockCopy = void (*)(void* to, Pitch to_pitch, const void* from, Pitch from_pitch, int64_t rows, int64_t columns);

struct Pieces;

struct TileStep {
  using Function = void (*)(const TileStep&, const Tile&);
  struct Array {
    Operand operand;
    Pitch pitch;
    int64_t element_bytes;
  };

  Function run = nullptr;
  Form form = kFull;  // Of the operands.
  Operand result;
  std::array<Operand, 4> operands;

  Pitch to, from;                             // For steps that copy or accumulate. All others are dense.
  BlockCopy copy = nullptr;                   // For `copy_step`.
  reference::ElementwiseLoop loop = nullptr;  // For an op with no vector code.
  std::shared_ptr<const Pieces> pieces;
  // For machine code, in place of the operands and the result.
  std::shared_ptr<const native::Code> code;
  std::vector<Array> arrays;
};

// Each function below gives the code for this processor's best instruction set.

/// An elementwise op, given the types of its last operand and its result. Null if it has no vector code.
TileStep::Function vector_op(ir::OpKind kind, DType operand, DType result);

/// Float32 `outer(inner(a, b), c)`, or with `swapped` `outer(c, inner(a, b))`, or null. Each op rounds as it would
/// alone, so that no result depends on what was fused.
TileStep::Function chained_op(ir::OpKind inner, ir::OpKind outer, bool swapped);

/// Float32 `outer(a * b, c * d)`, or null.
TileStep::Function combined_products(ir::OpKind outer);

/// Float32 `where(comparison(a, b), c, d)`, or null.
TileStep::Function selection(ir::OpKind comparison);

/// The fastest copy between blocks with these pitches.
BlockCopy block_copy(size_t element_bytes, Pitch to, Pitch from);

/// Makes a splat of one element.
TileStep::Function splat(size_t element_bytes);

/// The parts of a sum, maximum or minimum of one type. Totals of float32 sums are float64.
struct Reducer {
  size_t total_bytes;
  TileStep::Function each_row, each_column, whole_tile;
  /// Combines a register with the totals that are its result.
  TileStep::Function accumulate;
  void (*clear)(std::byte* totals, int64_t count);
  /// Combines `copies` runs of `count` totals, which start `copy_bytes` apart, into elements `stride` apart.
  void (*finish)(std::byte* output, int64_t stride, std::byte* totals, int64_t count, int64_t copies,
                 int64_t copy_bytes);
};

Reducer reducer(ir::OpKind kind, DType dtype);

}  // namespace refluent::kernels::cpu
