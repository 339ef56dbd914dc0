// The reducing steps of the tile interpreter. A tile is reduced in its own type and in many lanes; what adds up from
// tile to tile is float64, so the error of a sum does not grow with its length.
#include <cmath>

#include "kernels/cpu/regions/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/regions/tile_reductions.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace refluent::kernels::cpu::HWY_NAMESPACE {
namespace {

template <typename T, typename Op>
struct Reduce {
  static constexpr bool kIsSum = std::is_same_v<Op, Add>;
  static constexpr int64_t kWidth = kLanes<T>;
  using Total = std::conditional_t<kIsSum && std::is_same_v<T, float>, double, T>;
  using V = hn::Vec<Tag<T>>;

  static constexpr T identity() {
    using Limits = std::numeric_limits<T>;
    if (kIsSum) return 0;
    if (std::is_same_v<Op, Maximum>) return Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
    return Limits::has_infinity ? Limits::infinity() : Limits::max();
  }

  template <typename U>
  static HWY_INLINE U combine(U a, U b) {
    if constexpr (kIsSum) return a + b;
    return std::isnan(a) || (std::is_same_v<Op, Maximum> ? a > b : a < b) ? a : b;
  }

  static HWY_INLINE T across_lanes(V vector) {
    const Tag<T> d;
    if constexpr (kIsSum) {
      return hn::ReduceSum(d, vector);
    } else {
      if constexpr (std::is_floating_point_v<T>) {
        if (!hn::AllFalse(d, hn::IsNaN(vector))) return std::numeric_limits<T>::quiet_NaN();
      }
      return std::is_same_v<Op, Maximum> ? hn::ReduceMax(d, vector) : hn::ReduceMin(d, vector);
    }
  }

  /// Reduces `count` vectors that lie `pitch` apart. Four chains hide the latency of the op.
  static HWY_INLINE V across_vectors(const T* in, int64_t pitch, int64_t count) {
    const auto read = [&](int64_t i) HWY_ATTR { return hn::LoadU(Tag<T>(), in + (i * pitch)); };
    V first = read(0);
    int64_t i = 1;
    if (count >= 4) {
      V second = read(1);
      V third = read(2);
      V fourth = read(3);
      for (i = 4; i + 4 <= count; i += 4) {
        first = Op()(first, read(i));
        second = Op()(second, read(i + 1));
        third = Op()(third, read(i + 2));
        fourth = Op()(fourth, read(i + 3));
      }
      first = Op()(Op()(first, second), Op()(third, fourth));
    }
    for (; i < count; ++i) first = Op()(first, read(i));
    return first;
  }

  static HWY_NOINLINE void reduce_rows(T* out, const T* in, int64_t rows, int64_t columns) {
    const int64_t vectors = columns / kWidth;
    for (int64_t row = 0; row < rows; ++row, in += columns) {
      T total = vectors > 0 ? across_lanes(across_vectors(in, kWidth, vectors)) : identity();
      for (int64_t i = vectors * kWidth; i < columns; ++i) total = combine(total, in[i]);
      out[row] = total;
    }
  }

  static void each_row(const TileStep& step, const Tile& tile) {
    const Tile::Extent& extent = tile.extents[kFull];
    reduce_rows(step.result.at<T>(tile), step.operands[0].at<T>(tile), extent.rows, extent.columns);
  }

  static void whole_tile(const TileStep& step, const Tile& tile) {
    reduce_rows(step.result.at<T>(tile), step.operands[0].at<T>(tile), 1, tile.extents[kFull].count);
  }

  static void each_column(const TileStep& step, const Tile& tile) {
    const auto [rows, columns, count] = tile.extents[kFull];
    T* const out = step.result.at<T>(tile);
    const T* const in = step.operands[0].at<T>(tile);
    if (columns >= kWidth) {
      for (int64_t next = 0; next < columns; next += kWidth) {
        const int64_t column = std::min(next, columns - kWidth);  // The last vector may overlap the one before.
        hn::StoreU(across_vectors(in + column, columns, rows), Tag<T>(), out + column);
      }
      return;
    }
    for (int64_t column = 0; column < columns; ++column) {
      Total total = identity();
      for (int64_t i = column; i < count; i += columns) total = combine<Total>(total, in[i]);
      out[column] = static_cast<T>(total);
    }
  }

  static void accumulate(const TileStep& step, const Tile& tile) {
    const auto [rows, columns, count] = tile.extents[step.form];
    const Tag<Total> d;
    for (int64_t row = 0; row < rows; ++row) {
      Total* const totals = step.result.at<Total>(tile) + (row * step.to.row);
      const T* const in = step.operands[0].at<T>(tile) + (row * columns);
      int64_t i = 0;
      for (; i + kLanes<Total> <= columns; i += kLanes<Total>) {
        const auto part = hn::LoadU(hn::Rebind<T, Tag<Total>>(), in + i);
        if constexpr (std::is_same_v<T, Total>) {
          hn::StoreU(Op()(hn::LoadU(d, totals + i), part), d, totals + i);
        } else {
          hn::StoreU(Op()(hn::LoadU(d, totals + i), hn::PromoteTo(d, part)), d, totals + i);
        }
      }
      for (; i < columns; ++i) totals[i] = combine<Total>(totals[i], in[i]);
    }
  }

  static void clear(std::byte* totals, int64_t count) {
    std::fill_n(reinterpret_cast<Total*>(totals), count, identity());
  }

  static void finish(std::byte* output, int64_t stride, std::byte* totals, int64_t count, int64_t copies,
                     int64_t copy_bytes) {
    auto* const first = reinterpret_cast<Total*>(totals);
    for (int64_t copy = 1; copy < copies; ++copy) {
      const auto* const other = reinterpret_cast<const Total*>(totals + (copy * copy_bytes));
      for (int64_t i = 0; i < count; ++i) first[i] = combine(first[i], other[i]);
    }
    for (int64_t i = 0; i < count; ++i) reinterpret_cast<T*>(output)[i * stride] = static_cast<T>(first[i]);
  }

  static Reducer parts() { return {sizeof(Total), each_row, each_column, whole_tile, accumulate, clear, finish}; }
};

template <typename T>
Reducer extreme(ir::OpKind kind) {
  return kind == ir::OpKind::kMax ? Reduce<T, Maximum>::parts() : Reduce<T, Minimum>::parts();
}

}  // namespace

Reducer find_reducer(ir::OpKind kind, DType dtype) {
  const bool is_sum = kind == ir::OpKind::kSum;
  // Integer sums wrap around, as those of unsigned types do.
  switch (dtype) {
    case DType::kBool:
      return extreme<uint8_t>(kind);
    case DType::kInt32:
      return is_sum ? Reduce<uint32_t, Add>::parts() : extreme<int32_t>(kind);
    case DType::kInt64:
      return is_sum ? Reduce<uint64_t, Add>::parts() : extreme<int64_t>(kind);
    case DType::kFloat32:
      return is_sum ? Reduce<float, Add>::parts() : extreme<float>(kind);
    case DType::kFloat64:
      return is_sum ? Reduce<double, Add>::parts() : extreme<double>(kind);
    default:
      ir::refuse_dtype(dtype);
  }
}

}  // namespace refluent::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace refluent::kernels::cpu {

HWY_EXPORT(find_reducer);

Reducer reducer(ir::OpKind kind, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_reducer)(kind, dtype); }

}  // namespace refluent::kernels::cpu
#endif
