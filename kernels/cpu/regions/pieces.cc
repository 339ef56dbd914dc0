#include "kernels/cpu/regions/pieces.h"

#include <algorithm>

namespace refluent::kernels::cpu {

struct Pieces {
  struct Piece {
    size_t pointer;
    Tiling::Span rows, columns;
    std::vector<Tiling::Span> outer;
    BlockCopy copy;
  };

  int input;
  int64_t tile_rows, tile_columns, element_bytes;
  std::vector<Piece> all = {};
};

namespace {

/// What a piece covers of a tile along one axis.
struct Overlap {
  Overlap(const Tiling::Span& piece, int64_t origin, int64_t size)
      : first(std::max<int64_t>(piece.start - origin, 0)),
        count(std::min(size, piece.start + piece.size - origin) - first),
        offset((origin + first - piece.start) * piece.stride) {}

  int64_t first, count;
  int64_t offset;  // Within the piece.
};

void run(const TileStep& step, const Tile& tile) {
  const Pieces& pieces = *step.pieces;
  const Tile::Extent& extent = tile.extents[kFull];
  const size_t outer = pieces.all[0].outer.size();
  const int64_t top = tile.index[outer] * pieces.tile_rows;
  const int64_t left = tile.index[outer + 1] * pieces.tile_columns;
  std::byte* const joined = tile.bases[pieces.input] = step.result.at<std::byte>(tile);
  for (const Pieces::Piece& piece : pieces.all) {
    const Overlap rows(piece.rows, top, extent.rows);
    if (rows.count <= 0) continue;
    const Overlap columns(piece.columns, left, extent.columns);
    int64_t count = rows.count * columns.count;
    int64_t offset = rows.offset + columns.offset;
    for (size_t axis = 0; axis < outer && count > 0; ++axis) {
      const Overlap along(piece.outer[axis], tile.index[axis], 1);
      count *= along.count;
      offset += along.offset;
    }
    if (count <= 0) continue;
    std::byte* const from = tile.pointers[piece.pointer] + (offset * pieces.element_bytes);
    if (count == extent.count && piece.columns.stride == 1 &&
        (extent.rows == 1 || piece.rows.stride == extent.columns)) {
      tile.bases[pieces.input] = from;
      return;
    }
    piece.copy(joined + (((rows.first * extent.columns) + columns.first) * pieces.element_bytes), {extent.columns, 1},
               from, {piece.rows.stride, piece.columns.stride}, rows.count, columns.count);
  }
}

}  // namespace

TileStep join_pieces(const Region& region, const Tiling& tiling, int input) {
  const size_t width = size_of(region.inputs[input].dtype);
  Pieces pieces{input, tiling.rows().tile, tiling.columns().tile, static_cast<int64_t>(width)};
  for (size_t i = 0; i < region.pieces.size(); ++i) {
    if (region.pieces[i].input != input) continue;
    Pieces::Piece& piece = pieces.all.emplace_back(region.inputs.size() + region.outputs.size() + 2 + i,
                                                   tiling.rows().pieces[i], tiling.columns().pieces[i]);
    for (size_t axis = 0; axis + 2 < tiling.axes.size(); ++axis) piece.outer.push_back(tiling.axes[axis].pieces[i]);
    piece.copy = block_copy(width, {}, {piece.rows.stride, piece.columns.stride});
  }
  return {.run = run, .pieces = std::make_shared<const Pieces>(std::move(pieces))};
}

}  // namespace refluent::kernels::cpu
