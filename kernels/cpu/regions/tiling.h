#pragma once

#include "kernels/cpu/regions/tile.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/device.h"

namespace refluent::kernels::cpu {

/// The order in which a region's elements are visited, and how they are cut into tiles.
/// Its arrays are numbered: first the inputs, then the outputs.
struct Tiling {
  /// What a piece of an input covers of an axis.
  struct Span {
    int64_t start = 0, size = 1, stride = 0;
  };
  struct Axis {
    int64_t size = 1;
    Strides strides;   // By array.
    int64_t tile = 1;  // How much of the axis one tile covers.
    std::vector<Span> pieces;

    int64_t tiles() const { return ceil_divide(size, tile); }
  };

  explicit Tiling(const Region& region);

  const Axis& rows() const { return axes[axes.size() - 2]; }
  const Axis& columns() const { return axes.back(); }
  int64_t tiles() const;

  /// How an array lies within a tile. The pitch along an axis of one element is zero.
  Pitch pitch(size_t array) const;
  /// True if every tile has the same part of an array.
  bool is_fixed(size_t array) const;
  /// True if some tiles, though not always all, have the same part of an array.
  bool is_shared(size_t array) const;

  /// Outermost first. There are at least two, and tiles extend along the last two only.
  std::vector<Axis> axes;
};

}  // namespace refluent::kernels::cpu
