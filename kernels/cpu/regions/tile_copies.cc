// Copies between strided blocks: the loads and stores of the tile interpreter, and the packing of matrices.
#include <cstring>

#include "kernels/cpu/regions/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/regions/tile_copies.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace refluent::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kPrefetchedRows = 8;

template <typename T>
void copy_elements(void* to, Pitch to_pitch, const void* from, Pitch from_pitch, int64_t rows, int64_t columns) {
  if (columns < 8 && rows > columns) {
    std::swap(rows, columns);
    std::swap(to_pitch.row, to_pitch.column);
    std::swap(from_pitch.row, from_pitch.column);
  }
  for (int64_t row = 0; row < rows; ++row) {
    T* const out = static_cast<T*>(to) + (row * to_pitch.row);
    const T* const in = static_cast<const T*>(from) + (row * from_pitch.row);
    HWY_UNROLL(4)
    for (int64_t i = 0; i < columns; ++i) {
      std::memmove(out + (i * to_pitch.column), in + (i * from_pitch.column), sizeof(T));
    }
  }
}

/// Rows that are contiguous at both ends or, with `kRepeat`, that each repeat one element.
template <typename T, bool kRepeat>
void copy_rows(void* to, Pitch to_pitch, const void* from, Pitch from_pitch, int64_t rows, int64_t columns) {
  constexpr int64_t kWidth = kLanes<T>;
  if (columns < kWidth) return copy_elements<T>(to, to_pitch, from, from_pitch, rows, columns);
  const Tag<T> d;
  for (int64_t row = 0; row < rows; ++row) {
    T* const out = static_cast<T*>(to) + (row * to_pitch.row);
    const T* const in = static_cast<const T*>(from) + (row * from_pitch.row);
    // Short rows that lie far apart are not prefetched by the processor.
    const T* const later = in + (std::min(kPrefetchedRows, rows - 1 - row) * from_pitch.row);
    T first;
    std::memcpy(&first, in, sizeof(T));
    const auto read = [&](int64_t i) HWY_ATTR { return kRepeat ? hn::Set(d, first) : hn::LoadU(d, in + i); };
    // A store across two cache lines costs several, so the first vector may overlap the next.
    int64_t i = 0;
    if (const auto excess = static_cast<int64_t>(reinterpret_cast<uintptr_t>(out) / sizeof(T) % kWidth);
        excess != 0 && columns >= 4 * kWidth) {
      hn::StoreU(read(0), d, out);
      i = kWidth - excess;
    }
    for (; i + (2 * kWidth) <= columns; i += 2 * kWidth) {
      if constexpr (!kRepeat) hwy::Prefetch(later + i);
      hn::StoreU(read(i), d, out + i);
      hn::StoreU(read(i + kWidth), d, out + i + kWidth);
    }
    if (i + kWidth < columns) hn::StoreU(read(i), d, out + i);
    // The last vector may overlap the one before.
    if (i < columns) hn::StoreU(read(columns - kWidth), d, out + columns - kWidth);
  }
}

/// Four-byte elements, from contiguous columns to contiguous rows.
void transpose(void* to, Pitch to_pitch, const void* from, Pitch from_pitch, int64_t rows, int64_t columns) {
  using Wide = hn::CappedTag<uint32_t, 8>;
  constexpr int64_t kHeight = hn::MaxLanes(Wide());
  auto* const out = static_cast<uint32_t*>(to);
  const auto* const in = static_cast<const uint32_t*>(from);
  int64_t whole_rows = 0;
  const int64_t whole_columns = columns / 4 * 4;
#if HWY_TARGET != HWY_SCALAR
  const Wide d;
  const hn::Repartition<uint64_t, Wide> pairs;
  whole_rows = rows / kHeight * kHeight;
  for (int64_t column = 0; column < whole_columns; column += 4) {
    for (int64_t row = 0; row < whole_rows; row += kHeight) {
      const auto read = [&](int64_t i) HWY_ATTR { return hn::LoadU(d, in + ((column + i) * from_pitch.column) + row); };
      if (row % 16 == 0) {
        // Four columns are read at a time, so these are the ones after the next.
        HWY_UNROLL(4)
        for (int64_t i = 8; i < 12; ++i) hwy::Prefetch(in + ((column + i) * from_pitch.column) + row);
      }
      // Shuffles stay within blocks of four lanes, so each block of a result is a piece of another row.
      const auto write = [&](int64_t i, auto pieces) HWY_ATTR {
        const hn::Full128<uint32_t> block;
        uint32_t* const start = out + ((row + i) * to_pitch.row) + column;
        hn::StoreU(hn::ExtractBlock<0>(hn::BitCast(d, pieces)), block, start);
        if constexpr (kHeight == 8) {
          hn::StoreU(hn::ExtractBlock<(kHeight / 4) - 1>(hn::BitCast(d, pieces)), block, start + (4 * to_pitch.row));
        }
      };
      const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(d, read(0), read(1)));
      const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(d, read(0), read(1)));
      const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(d, read(2), read(3)));
      const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(d, read(2), read(3)));
      write(0, hn::InterleaveLower(pairs, low01, low23));
      write(1, hn::InterleaveUpper(pairs, low01, low23));
      write(2, hn::InterleaveLower(pairs, high01, high23));
      write(3, hn::InterleaveUpper(pairs, high01, high23));
    }
  }
#endif
  if (whole_rows < rows) {
    copy_elements<uint32_t>(out + (whole_rows * to_pitch.row), to_pitch, in + whole_rows, from_pitch, rows - whole_rows,
                            columns);
  }
  if (whole_columns < columns) {
    copy_elements<uint32_t>(out + whole_columns, to_pitch, in + (whole_columns * from_pitch.column), from_pitch,
                            whole_rows, columns - whole_columns);
  }
}

void transpose_back(void* to, Pitch to_pitch, const void* from, Pitch from_pitch, int64_t rows, int64_t columns) {
  transpose(to, {to_pitch.column, to_pitch.row}, from, {from_pitch.column, from_pitch.row}, columns, rows);
}

template <typename T>
BlockCopy copy_of(Pitch to, Pitch from) {
  if (to.column == 1 && from.column == 1) return copy_rows<T, false>;
  if (to.column == 1 && from.column == 0) return copy_rows<T, true>;
  if (sizeof(T) == 4 && to.column == 1 && from.row == 1) return transpose;
  if (sizeof(T) == 4 && to.row == 1 && from.column == 1) return transpose_back;
  return copy_elements<T>;
}

template <typename T>
void make_splat(const TileStep& step, const Tile& tile) {
  T value;
  std::memcpy(&value, step.operands[0].at<T>(tile), sizeof(T));
  T* const out = step.result.at<T>(tile);
  HWY_UNROLL(4)
  for (int64_t i = 0; i < 4; ++i) hn::StoreU(hn::Set(Tag<T>(), value), Tag<T>(), out + (i * kLanes<T>));
}

}  // namespace

BlockCopy find_block_copy(size_t element_bytes, Pitch to, Pitch from) {
  if (element_bytes == 1) return copy_of<uint8_t>(to, from);
  if (element_bytes == 2) return copy_of<uint16_t>(to, from);
  return element_bytes == 4 ? copy_of<uint32_t>(to, from) : copy_of<uint64_t>(to, from);
}

TileStep::Function find_splat(size_t element_bytes) {
  if (element_bytes == 1) return make_splat<uint8_t>;
  if (element_bytes == 2) return make_splat<uint16_t>;
  return element_bytes == 4 ? make_splat<uint32_t> : make_splat<uint64_t>;
}

}  // namespace refluent::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace refluent::kernels::cpu {

HWY_EXPORT(find_block_copy);
HWY_EXPORT(find_splat);

BlockCopy block_copy(size_t element_bytes, Pitch to, Pitch from) {
  return HWY_DYNAMIC_DISPATCH(find_block_copy)(element_bytes, to, from);
}

TileStep::Function splat(size_t element_bytes) { return HWY_DYNAMIC_DISPATCH(find_splat)(element_bytes); }

}  // namespace refluent::kernels::cpu
#endif
