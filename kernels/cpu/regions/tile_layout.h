#pragma once

#include "kernels/cpu/regions/tiling.h"

namespace refluent::kernels::cpu {

/// All that a tile program knows of a tiling. Large sizes are left out or rounded, so regions of many shapes have the
/// same, and share a program.
struct TileLayout {
  struct Array {
    /// A long one is a placeholder. That of rows which touch is `Pitch::kDense`, except for totals.
    Pitch pitch;
    bool is_fixed, is_shared, is_in_pieces;
  };

  /// `tiling` gives the strides of the totals for each output that has them.
  TileLayout(const Region& region, const Tiling& tiling);

  /// The form of a value that varies along both axes.
  Form full_form() const;
  /// At least as many elements as a tile has in some form.
  int64_t room(Form form) const {
    return ((form & kPerRow) != 0 ? rows : 1) * ((form & kPerColumn) != 0 ? columns : 1);
  }

  int64_t rows, columns;  // At least as many as a tile has.
  bool repeats;           // There are several tiles.
  bool splits_rows;       // There are several along the columns.
  /// By form: code that serves a run of so many elements also serves those of every tile.
  std::array<int64_t, 4> lengths = {};
  std::vector<Array> arrays;
};

bool is_placeholder(int64_t pitch);
/// Puts the tiling's own pitches in place of any placeholders.
void fill_in(Pitch& pitch, const Tiling& tiling);

}  // namespace refluent::kernels::cpu
