#include "kernels/cpu/regions/tile_layout.h"

#include <algorithm>
#include <bit>

namespace refluent::kernels::cpu {
namespace {

// The most elements that a vector has, and that one pass of a loop takes.
constexpr int64_t kMostLanes = 16;
constexpr int64_t kLongestStride = 64;
// There are two placeholders for each array, which follow `Pitch::kDense`.
constexpr int64_t kFirstPlaceholder = Pitch::kDense + 1;

int64_t rounded_up(int64_t size, int64_t most_exact) {
  return size <= most_exact ? size : static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)));
}

int64_t length_for(const Tiling& tiling, Form form) {
  const auto extents = [&](const Tiling::Axis& axis, Form along) {
    return (form & along) != 0 ? std::array{axis.tile, ((axis.size - 1) % axis.tile) + 1}
                               : std::array<int64_t, 2>{1, 1};
  };
  const auto [rows, last_rows] = extents(tiling.rows(), kPerRow);
  const auto [columns, last_columns] = extents(tiling.columns(), kPerColumn);
  if (rows * columns < kLongestStride && rows == last_rows && columns == last_columns) return rows * columns;
  const int64_t bits = (rows * columns) | (rows * last_columns) | (last_rows * columns) | (last_rows * last_columns);
  if (bits % kLongestStride == 0) return kLongestStride;
  return (2 * kLongestStride) - (bits % kMostLanes == 0 ? kMostLanes : 1);
}

}  // namespace

TileLayout::TileLayout(const Region& region, const Tiling& tiling)
    : rows(rounded_up(tiling.rows().tile, 4)),
      columns(rounded_up(tiling.columns().tile, kLongestStride / 2)),
      repeats(tiling.tiles() > 1),
      splits_rows(tiling.columns().tiles() > 1) {
  for (const Form form : {kUniform, kPerRow, kPerColumn, kFull}) lengths.at(form) = length_for(tiling, form);
  const int inputs = static_cast<int>(region.inputs.size());
  const int count = inputs + static_cast<int>(region.outputs.size());
  arrays.reserve(count);
  for (int array = 0; array < count; ++array) {
    const bool is_shared = tiling.is_shared(array);
    const auto [row, column] = tiling.pitch(array);
    const auto abridged = [&](int64_t pitch, int axis) {
      return std::abs(pitch) <= kMostLanes ? pitch : kFirstPlaceholder + (int64_t{2} * array) + axis;
    };
    const bool rows_touch =
        column == 1 && row == tiling.columns().size && !splits_rows && (array < inputs || !is_shared);
    arrays.push_back({{rows_touch ? Pitch::kDense : abridged(row, 0), abridged(column, 1)},
                      repeats && tiling.is_fixed(array),
                      is_shared,
                      std::ranges::count(region.pieces, array, &Region::Piece::input) > 0});
  }
}

Form TileLayout::full_form() const {
  return static_cast<Form>((rows > 1 ? kPerRow : kUniform) | (columns > 1 ? kPerColumn : kUniform));
}

bool is_placeholder(int64_t pitch) { return pitch >= kFirstPlaceholder && pitch < -kMostLanes; }

void fill_in(Pitch& pitch, const Tiling& tiling) {
  for (int64_t* step : {&pitch.row, &pitch.column}) {
    if (!is_placeholder(*step)) continue;
    const int64_t place = *step - kFirstPlaceholder;
    *step = (place % 2 == 0 ? tiling.rows() : tiling.columns()).strides[place / 2];
  }
}

}  // namespace refluent::kernels::cpu
