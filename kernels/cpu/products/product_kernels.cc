#include "kernels/cpu/products/product_kernels.h"

#include "kernels/cpu/regions/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/products/product_kernels.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace refluent::kernels::cpu::HWY_NAMESPACE {
namespace {

// Six rows of sums, a row of the panel and one factor must fit in the 16 or 32 vector registers.
constexpr int kPanelVectors = HWY_ARCH_X86 && HWY_MAX_BYTES < 64 ? 2 : 4;
constexpr int64_t kPrefetchedRows = 6;
constexpr int kDotRows = 8;

/// The first `count` of each row of `sums` go to the strip's rows, at `place`.
template <typename T>
HWY_NOINLINE void store_edge(const Strip<T>& strip, int64_t place, const T* sums, int rows, int64_t pitch,
                             int64_t count) {
  for (int i = 0; i < rows; ++i) {
    T* const c = strip.c[i] + place;
    const T* const row = sums + (i * pitch);
    for (int64_t j = 0; j < count; ++j) c[j] = strip.accumulates ? c[j] + row[j] : row[j];
  }
}

HWY_INLINE void look_ahead(Lookahead& ahead) {
  constexpr int kIntoSecondCache = 2;
  for (int64_t i = 0; i < ahead.pace && ahead.runs > 0; ++i) {
    __builtin_prefetch(ahead.run + ahead.done, 0, kIntoSecondCache);
    ahead.done += 64;
    if (ahead.done < ahead.run_bytes) continue;
    ahead.run += ahead.run_pitch;
    ahead.done = 0;
    --ahead.runs;
  }
}

/// The part of a strip that one panel gives, in registers.
template <typename T, int kRows, int kVectors>
class Sums {
 public:
  static constexpr int64_t kWidth = kVectors * kLanes<T>;

  HWY_INLINE void compute(const Strip<T>& strip, const T* const (&a)[kRows], const T* b) {
    HWY_UNROLL(32)
    for (int i = 0; i < kRows * kVectors; ++i) sums_[i] = hn::Zero(Tag<T>());
    const int64_t pitch = strip.b_row_pitch;
    const int64_t* offset = strip.a_depth;
    const int64_t* const end = offset + strip.depth;
    if constexpr (kRows == kStripRows) {
      // The rows of a strip are too short for the processor to learn to prefetch the next strip's.
      while (end - offset >= kFloatsInLine) {
        const int64_t next = *offset + strip.a_step;
        HWY_UNROLL(8)
        for (int i = 0; i < kRows; ++i) hwy::Prefetch(a[i] + next);
        if (strip.lookahead != nullptr) look_ahead(*strip.lookahead);
        for (const int64_t* const stop = offset + kFloatsInLine; offset != stop; offset += 4) {
          HWY_UNROLL(4)
          for (int k = 0; k < 4; ++k, b += pitch) add_terms(a, offset[k], b);
        }
      }
    }
    for (; offset != end; ++offset, b += pitch) add_terms(a, *offset, b);
  }

  HWY_INLINE void store(const Strip<T>& strip, int64_t place, int64_t columns) const {
    const bool is_edge = columns < kWidth;
    const bool adds = strip.accumulates && !is_edge;
    HWY_ALIGN T edge[kRows * kWidth];
    HWY_UNROLL(8)
    for (int i = 0; i < kRows; ++i) {
      T* const c = is_edge ? edge + (i * kWidth) : strip.c[i] + place;
      HWY_UNROLL(8)
      for (int j = 0; j < kVectors; ++j) {
        const auto sum = sums_[(i * kVectors) + j];
        T* const to = c + (j * kLanes<T>);
        hn::StoreU(adds ? hn::Add(sum, hn::LoadU(Tag<T>(), to)) : sum, Tag<T>(), to);
      }
    }
    if (is_edge) store_edge(strip, place, edge, kRows, kWidth, columns);
  }

 private:
  static constexpr int64_t kFloatsInLine = kLookaheadDepth;

  HWY_INLINE void add_terms(const T* const (&a)[kRows], int64_t offset, const T* b) {
    HWY_UNROLL(8)
    for (int i = 0; i < kRows; ++i) {
      const auto factor = hn::Set(Tag<T>(), a[i][offset]);
      HWY_UNROLL(8)
      for (int j = 0; j < kVectors; ++j) {
        auto& sum = sums_[(i * kVectors) + j];
        sum = hn::MulAdd(factor, hn::LoadU(Tag<T>(), b + (j * kLanes<T>)), sum);
      }
    }
  }

  hn::Vec<Tag<T>> sums_[kRows * kVectors];
};

/// Computes the strips from column `first` on, where `panels` are. The last panel may use fewer vectors.
template <typename T, int kRows, int kVectors>
HWY_NOINLINE void multiply_panels(const Strip<T>& strip, const T* panels, int64_t first) {
  constexpr int64_t kWidth = kVectors * kLanes<T>;
  const int64_t count = (strip.columns - first + kLanes<T> - 1) / kWidth;
  const int64_t end = first + (count * kWidth);
  for (int64_t number = 0; number < strip.count; ++number) {
    const T* a[kRows];
    HWY_UNROLL(8)
    for (int i = 0; i < kRows; ++i) a[i] = strip.a[i] + (number * strip.a_step);
    const T* panel = panels;
    for (int64_t column = first; column < end; column += kWidth, panel += strip.panel_pitch) {
      const int64_t place = (number * strip.c_step) + column;
      HWY_UNROLL(8)
      for (int i = 0; i < kRows; ++i) {
        HWY_UNROLL(8)
        for (int64_t j = 0; j < kWidth; j += 64 / sizeof(T)) hwy::Prefetch(strip.c[i] + place + j);
      }
      Sums<T, kRows, kVectors> sums;
      sums.compute(strip, a, panel);
      sums.store(strip, place, strip.columns - column);
    }
  }
  if constexpr (kVectors > 1) {
    if (end < strip.columns) multiply_panels<T, kRows, kVectors - 1>(strip, panels + (count * strip.panel_pitch), end);
  }
}

template <typename T, int kRows, int kVectors>
void multiply(const Strip<T>& strip) {
  multiply_panels<T, kRows, kVectors>(strip, strip.b, 0);
}

template <typename T, int kRows>
HWY_INLINE void dot_rows(const Dots<T>& dots, int64_t first) {
  const Tag<T> d;
  const T* const matrix = dots.matrix + (first * dots.matrix_pitch);
  hn::Vec<Tag<T>> sums[kRows];
  HWY_UNROLL(8)
  for (int i = 0; i < kRows; ++i) sums[i] = hn::Zero(d);
  int64_t k = 0;
  for (; k + kLanes<T> <= dots.depth; k += kLanes<T>) {
    const auto factors = hn::LoadU(d, dots.vector + k);
    HWY_UNROLL(8)
    for (int i = 0; i < kRows; ++i) {
      sums[i] = hn::MulAdd(factors, hn::LoadU(d, matrix + (i * dots.matrix_pitch) + k), sums[i]);
    }
  }
  T* const c = dots.c + (first * dots.c_pitch);
  HWY_UNROLL(8)
  for (int i = 0; i < kRows; ++i) c[i * dots.c_pitch] = hn::ReduceSum(d, sums[i]);
  for (; k < dots.depth; ++k) {
    for (int i = 0; i < kRows; ++i) c[i * dots.c_pitch] += dots.vector[k] * matrix[(i * dots.matrix_pitch) + k];
  }
}

template <typename T>
void short_dot_products(const Dots<T>& given) {
  const Dots<T> dots = given;
  int64_t row = 0;
  for (; row + kDotRows <= dots.rows; row += kDotRows) dot_rows<T, kDotRows>(dots, row);
  for (; row < dots.rows; ++row) dot_rows<T, 1>(dots, row);
}

// Pieces of the depth are added up in double, so that the error does not grow with it.
template <typename T>
void dot_products(const Dots<T>& dots) {
  constexpr int64_t kPiece = 512 * kLanes<T>;
  if (dots.depth <= kPiece) return short_dot_products(dots);
  for (int64_t row = 0; row < dots.rows; row += kDotRows) {
    const int64_t rows = std::min<int64_t>(kDotRows, dots.rows - row);
    std::array<double, kDotRows> totals{};
    std::array<T, kDotRows> sums{};
    for (int64_t k = 0; k < dots.depth; k += kPiece) {
      short_dot_products<T>({dots.matrix + (row * dots.matrix_pitch) + k, dots.vector + k, sums.data(),
                             dots.matrix_pitch, 1, rows, std::min(kPiece, dots.depth - k)});
      for (int64_t i = 0; i < rows; ++i) totals[i] += sums[i];
    }
    for (int64_t i = 0; i < rows; ++i) dots.c[(row + i) * dots.c_pitch] = static_cast<T>(totals[i]);
  }
}

template <typename T>
void pack(const Packing<T>& packing) {
  const auto [b, rows, first, depth, columns, column_pitch, panels, width, panel_pitch] = packing;
  const Tag<T> d;
  const int64_t whole = columns / kLanes<T> * kLanes<T>;
  if (whole < columns) {
    T* const edge = panels + (whole / width * panel_pitch) + (whole % width);
    for (int64_t k = 0; k < depth; ++k) hn::StoreU(hn::Zero(d), d, edge + (k * width));
  }
  // Contiguous rows are read from end to end, which the processor prefetches best.
  const int64_t copied = column_pitch == 1 ? columns / width * width : 0;
  for (int64_t k = 0; k < depth && copied > 0; ++k) {
    const T* const row = b + rows[first + k];
    T* out = panels + (k * width);
    const T* const later = b + rows[first + std::min(k + kPrefetchedRows, depth - 1)];
    for (int64_t j = 0; j < copied; j += width, out += panel_pitch) {
      for (int64_t i = 0; i < width; i += 2 * kLanes<T>) {
        hwy::Prefetch(later + j + i);
        hn::StoreU(hn::LoadU(d, row + j + i), d, out + i);
        hn::StoreU(hn::LoadU(d, row + j + i + kLanes<T>), d, out + i + kLanes<T>);
      }
    }
  }
  if (copied == columns) return;
  const Pitch from{rows.stride(), column_pitch};
  const BlockCopy copy = block_copy(sizeof(T), {width, 1}, from);
  for (int64_t j = copied; j < columns; j += width) {
    T* const panel = panels + (j / width * panel_pitch);
    const T* const in = b + (j * column_pitch);
    const int64_t count = std::min(width, columns - j);
    if (rows.is_even()) {
      copy(panel, {width, 1}, in + rows[first], from, depth, count);
      continue;
    }
    for (int64_t k = 0; k < depth; ++k) {
      const T* const row = in + rows[first + k];
      for (int64_t i = 0; i < count; ++i) panel[(k * width) + i] = row[i * column_pitch];
    }
  }
}

template <typename Total, typename T>
void add(Total* total, const T* part, int64_t count) {
  const Tag<Total> d;
  int64_t i = 0;
  for (; i + kLanes<Total> <= count; i += kLanes<Total>) {
    const auto terms = hn::LoadU(hn::Rebind<T, Tag<Total>>(), part + i);
    if constexpr (std::is_same_v<T, Total>) {
      hn::StoreU(hn::Add(hn::LoadU(d, total + i), terms), d, total + i);
    } else {
      hn::StoreU(hn::Add(hn::LoadU(d, total + i), hn::PromoteTo(d, terms)), d, total + i);
    }
  }
  for (; i < count; ++i) total[i] += part[i];
}

template <typename T>
ProductKernels<T> kernels_for(int64_t rows) {
  constexpr int kVectors = kPanelVectors;
  ProductKernels<T> kernels = {
      .lanes = kLanes<T>,
      .panel_width = kVectors * kLanes<T>,
      .strips = {nullptr, multiply<T, 1, kVectors>, multiply<T, 2, kVectors>, multiply<T, 3, kVectors>,
                 multiply<T, 4, kVectors>, multiply<T, 5, kVectors>, multiply<T, 6, kVectors>},
      .dots = dot_products<T>,
      .pack = pack<T>,
      .add = add<T, T>,
      .add_to_doubles = add<double, T>};
  // It takes eight independent sums to keep the multipliers busy.
  if (rows == 1) kernels.strips[1] = multiply<T, 1, 8>;
  if (rows == 2) kernels.strips[2] = multiply<T, 2, 4>;
  if (rows <= 2) kernels.panel_width = 8 / rows * kLanes<T>;
  return kernels;
}

}  // namespace

ProductKernels<float> float_kernels(int64_t rows) { return kernels_for<float>(rows); }
ProductKernels<double> double_kernels(int64_t rows) { return kernels_for<double>(rows); }

}  // namespace refluent::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace refluent::kernels::cpu {

HWY_EXPORT(float_kernels);
HWY_EXPORT(double_kernels);

template <>
ProductKernels<float> product_kernels(int64_t rows) {
  return HWY_DYNAMIC_DISPATCH(float_kernels)(rows);
}

template <>
ProductKernels<double> product_kernels(int64_t rows) {
  return HWY_DYNAMIC_DISPATCH(double_kernels)(rows);
}

}  // namespace refluent::kernels::cpu
#endif
