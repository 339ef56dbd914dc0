#include "kernels/cpu/regions/tiling.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace refluent::kernels::cpu {
namespace {

using Axis = Tiling::Axis;

// What a tile's live values may take of the first-level cache.
constexpr int64_t kTileBytes = 24 * 1024;
constexpr int64_t kTransposedColumns = 64;
// From here on, a step for each row costs less than gathering the rows.
constexpr int64_t kLongRow = 192;
constexpr int64_t kSmallTile = 128;

/// For each array, whether it has an element for each of the region's. One that is broadcast or reduced is far smaller.
std::vector<bool> whole_arrays(const Region& region) {
  const auto is_whole = [&](const Layout& layout) {
    return std::ranges::equal(region.shape, layout.strides,
                              [](int64_t size, int64_t stride) { return size == 1 || stride != 0; });
  };
  std::vector<bool> whole;
  for (const Layout& input : region.inputs) whole.push_back(is_whole(input));
  for (const Region::Output& output : region.outputs) whole.push_back(is_whole(output.layout));
  return whole;
}

/// True if most arrays take smaller steps along `a` than along `b`. Outputs break a tie, and then those not whole.
bool is_inside(const Axis& a, const Axis& b, size_t inputs, const std::vector<bool>& whole) {
  int votes = 0;
  for (size_t i = 0; i < a.strides.size(); ++i) {
    const int64_t along_a = std::abs(a.strides[i]);
    const int64_t along_b = std::abs(b.strides[i]);
    if (along_a != 0 && along_b != 0 && along_a != along_b)
      votes += (along_a < along_b ? 1 : -1) * (!whole[i] ? 1 : i < inputs ? 16 : 20);
  }
  return votes > 0;
}

bool continues(const Axis& outer, const Axis& inner) {
  const auto piece_continues = [&](Tiling::Span a, Tiling::Span b) {
    return b.size == inner.size && (a.size == 1 || a.stride == b.stride * inner.size);
  };
  return std::ranges::equal(outer.strides, inner.strides, [&](int64_t a, int64_t b) { return a == b * inner.size; }) &&
         std::ranges::equal(outer.pieces, inner.pieces, piece_continues);
}

std::vector<Axis> ordered_axes(const Region& region, const std::vector<bool>& whole) {
  std::vector<Axis> axes;
  axes.reserve(region.shape.size());
  for (size_t i = 0; i < region.shape.size(); ++i) {
    if (region.shape[i] == 1) continue;
    Axis axis{.size = region.shape[i]};
    axis.strides.reserve(whole.size());
    for (const Layout& input : region.inputs) axis.strides.push_back(input.strides[i]);
    for (const Region::Output& output : region.outputs) axis.strides.push_back(output.layout.strides[i]);
    for (const Region::Piece& piece : region.pieces)
      axis.pieces.push_back({piece.start[i], piece.layout.shape[i], piece.layout.strides[i]});
    // Votes need not be transitive, so this is no job for std::sort.
    const auto inner = [&](const Axis& other) { return is_inside(other, axis, region.inputs.size(), whole); };
    axes.insert(std::ranges::find_if(axes, inner), std::move(axis));
  }
  std::vector<Axis> merged;
  merged.reserve(std::max<size_t>(axes.size(), 2));
  for (Axis& axis : axes) {
    if (!merged.empty() && continues(merged.back(), axis)) {
      for (size_t i = 0; i < axis.pieces.size(); ++i) {
        axis.pieces[i].start = merged.back().pieces[i].start * axis.size;
        axis.pieces[i].size *= merged.back().pieces[i].size;
      }
      axis.size *= merged.back().size;
      merged.pop_back();
    }
    merged.push_back(std::move(axis));
  }
  while (merged.size() < 2) {
    merged.insert(merged.begin(), {.strides = Strides(region.inputs.size() + region.outputs.size()),
                                   .pieces = std::vector<Tiling::Span>(region.pieces.size())});
  }
  return merged;
}

int64_t tile_capacity(const Region& region) {
  size_t width = 4;
  for (const Layout& input : region.inputs) {
    if (std::ranges::any_of(input.strides, std::identity())) width = std::max(width, size_of(input.dtype));
  }
  const size_t live = region.inputs.size() + region.outputs.size() + (region.instructions.size() / 6);
  return std::clamp<int64_t>(static_cast<int64_t>(std::bit_floor(kTileBytes / (live * width))), 512, 2048);
}

/// The axis along which a whole array is contiguous though it is scattered along the columns, or the end.
std::vector<Axis>::iterator transposed_axis(std::vector<Axis>& axes, const std::vector<bool>& whole) {
  return std::ranges::find_if(axes, [&](const Axis& axis) {
    for (size_t i = 0; i < whole.size(); ++i) {
      if (whole[i] && axis.strides[i] == 1 && std::abs(axes.back().strides[i]) > 1) return true;
    }
    return false;
  });
}

bool has_separate_rows(const Axis& rows, const Axis& columns) {
  return !std::ranges::equal(rows.strides, columns.strides, [&](int64_t row, int64_t column) {
    return column != 1 || row == 0 || row == columns.size;
  });
}

}  // namespace

Tiling::Tiling(const Region& region) {
  const std::vector<bool> whole = whole_arrays(region);
  axes = ordered_axes(region, whole);
  // Finding a tile's pieces costs as much as some dozens of vectors do.
  const int64_t capacity = std::max<int64_t>(tile_capacity(region), region.pieces.empty() ? 0 : 1024);
  Axis& across = axes.back();
  Axis& down = axes[axes.size() - 2];
  const auto make_rows = [&](auto axis) { std::rotate(axis, axis + 1, axes.end() - 1); };

  if (const auto axis = transposed_axis(axes, whole); axis != axes.end()) {
    make_rows(axis);
    across.tile = std::min(across.size, std::max(kTransposedColumns, capacity / down.size / 32 * 32));
  } else {
    if (across.size * down.size < kSmallTile)
      make_rows(std::ranges::max_element(axes.begin(), axes.end() - 1, {}, &Axis::size));
    across.tile = across.size < capacity * 3 / 2 ? across.size : capacity;
    if (across.size >= kLongRow && !region.instructions.empty() && has_separate_rows(down, across)) return;
    // A tile that lies within one piece is read where it lies.
    const auto is_whole_row = [&](const Span& piece) { return piece.size == across.size; };
    if (across.size >= kLongRow && !across.pieces.empty() && std::ranges::all_of(across.pieces, is_whole_row)) return;
  }
  down.tile = std::clamp<int64_t>(capacity / across.tile, 1, down.size);
  // Whole vectors along the rows suit transposes, and values that are one for each row.
  if (down.tile < down.size && down.tile > 8) down.tile = down.tile / 8 * 8;
}

int64_t Tiling::tiles() const {
  int64_t count = 1;
  for (const Axis& axis : axes) count *= axis.tiles();
  return count;
}

Pitch Tiling::pitch(size_t array) const {
  return {rows().tile > 1 ? rows().strides[array] : 0, columns().tile > 1 ? columns().strides[array] : 0};
}

bool Tiling::is_fixed(size_t array) const {
  return std::ranges::all_of(axes, [&](const Axis& axis) { return axis.tiles() == 1 || axis.strides[array] == 0; });
}

bool Tiling::is_shared(size_t array) const {
  return std::ranges::any_of(axes, [&](const Axis& axis) { return axis.tiles() > 1 && axis.strides[array] == 0; });
}

}  // namespace refluent::kernels::cpu
