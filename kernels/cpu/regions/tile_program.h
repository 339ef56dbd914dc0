#pragma once

#include <utility>

#include "kernels/cpu/regions/operations.h"

namespace refluent::kernels::cpu {

/// The steps that compute one tile of a region. Its bases are the arrays, then the registers, then the constants.
/// The base of an output that several tiles add to is in its totals.
struct TileProgram {
  /// What is the same for every tile. It runs first, on a tile of full size.
  std::vector<TileStep> prologue;
  std::vector<TileStep> steps;
  int64_t register_bytes = 0;
  Array constants;
  /// The inputs and outputs that must not be the same memory, because the write comes before the last read.
  std::vector<std::pair<int, int>> hazards;
  /// A rough cost, in processor cycles for each element.
  double cycles = 0;
};

/// With `stores_last`, nothing is stored until everything has been read, so the program has no hazards.
/// `tiling` gives the strides of the totals for each output that has them.
TileProgram lower(const Region& region, const Tiling& tiling, const std::vector<Operation>& operations,
                  const native::Target& target, bool stores_last);

}  // namespace refluent::kernels::cpu
