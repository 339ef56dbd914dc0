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
  /// The inputs and outputs that must not be the same elements, because the write comes before the last read.
  std::vector<std::pair<int, int>> hazards;
  /// A rough cost, in processor cycles for each element.
  double cycles = 0;
  /// The steps that are to join the pieces of an input, each with that input.
  std::vector<std::pair<size_t, int>> joins;
};

/// With `stores_last`, nothing is stored until everything has been read, so the program has no hazards.
/// Of the region it reads no size or stride, so its pitches may be placeholders, and its joins are left empty.
TileProgram lower(const Region& region, const TileLayout& layout, const native::Target& target, bool stores_last);

}  // namespace refluent::kernels::cpu
