#include "kernels/cpu/rows/row_kernels.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rows/row_kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/regions/vector_math-inl.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace refluent::kernels::cpu::HWY_NAMESPACE {
namespace {

#define REFLUENT_INLINE HWY_ATTR __attribute__((always_inline))

template <typename T>
using Vector = hn::Vec<Tag<T>>;

template <typename T>
HWY_INLINE Vector<T> all(T value) {
  return hn::Set(Tag<T>(), value);
}

template <typename T>
using PerRow = std::array<T, kMostBlockRows>;

/// A place in a block, from which the first `kCount` lanes of a vector take their elements.
template <typename T, int64_t kCount>
struct Place {
  using Few = hn::CappedTag<T, kCount>;

  HWY_INLINE Vector<T> load(const T* block) const { return of_column(block + start); }
  HWY_INLINE Vector<T> of_column(const T* line) const {
    return hn::ZeroExtendResizeBitCast(Tag<T>(), Few(), hn::LoadU(Few(), line + column));
  }
  HWY_INLINE Vector<T> of_row(const PerRow<T>& values) const { return all(values[row]); }
  HWY_INLINE void store(Vector<T> values, T* block) const {
    hn::StoreU(hn::ResizeBitCast(Few(), values), Few(), block + start + column);
  }
  HWY_INLINE Vector<T> inside_or(Vector<T> values, T other) const {
    return kCount == kLanes<T> ? values : hn::IfThenElse(hn::FirstN(Tag<T>(), kCount), values, all(other));
  }
  HWY_INLINE Place in_row(int64_t other, int64_t length) const { return {column, other, other * length}; }

  int64_t column, row = 0, start = 0;
};

// A row ends in narrower steps, since a masked store takes some processors dozens of cycles.
template <typename T, typename Visit>
HWY_INLINE void for_each_column(int64_t begin, int64_t end, Visit visit) {
  constexpr int64_t kNarrow = 4;
  for (; begin + kLanes<T> <= end; begin += kLanes<T>) visit(Place<T, kLanes<T>>{begin});
  if constexpr (kLanes<T> > kNarrow) {
    HWY_UNROLL(1)
    for (; begin + kNarrow <= end; begin += kNarrow) visit(Place<T, kNarrow>{begin});
  }
  HWY_UNROLL(1)
  for (; begin < end; ++begin) visit(Place<T, 1>{begin});
}

/// Stores `value(place)` at each place of one line.
template <typename T, typename Value>
HWY_INLINE void fill_line(T* line, int64_t length, Value value) {
  for_each_column<T>(0, length, [&](auto place) REFLUENT_INLINE { place.store(value(place), line); });
}

/// The same for a block's result. Short rows, and the ends of long ones, go column by column, which takes no branch.
template <typename T, typename Value>
HWY_INLINE void fill(const RowBlock<T>& block, Value value) {
  const int64_t rows = block.rows;
  const int64_t length = block.length;
  T* const result = block.result;
  const int64_t whole = length < 8 * kLanes<T> ? 0 : length / kLanes<T> * kLanes<T>;
  for (int64_t row = 0; whole > 0 && row < rows; ++row) {
    for (Place<T, kLanes<T>> place{0, row, row * length}; place.column < whole; place.column += kLanes<T>) {
      place.store(value(place), result);
    }
  }
  for_each_column<T>(whole, length, [&](auto top) REFLUENT_INLINE {
    for (int64_t row = 0; row < rows; ++row) {
      const auto place = top.in_row(row, length);
      place.store(value(place), result);
    }
  });
}

template <typename T>
struct Pair {
  Vector<T> first, second;
};

/// Gives each row's sums of the pair `terms(place)`, or only the first. A group of rows goes together, which hides the
/// latency of an addition. Pieces of them add up in double, so the error does not grow with their length.
template <typename T, typename Terms>
HWY_INLINE void sum_pairs(const RowBlock<T>& block, PerRow<T>& firsts, PerRow<T>* seconds, Terms terms) {
  constexpr int64_t kPiece = 32 * kLanes<T>;
  const int64_t length = block.length;
  for (int64_t row = 0; row < block.rows; row += kRowGroup) {
    const int64_t last = block.rows - 1;
    double totals[2][kRowGroup] = {};
    for (int64_t begin = 0; begin < length; begin += kPiece) {
      Pair<T> sums[kRowGroup];
      HWY_UNROLL(4)
      for (Pair<T>& sum : sums) sum = {all<T>(0), all<T>(0)};
      for_each_column<T>(begin, std::min(length, begin + kPiece), [&](auto top) REFLUENT_INLINE {
        HWY_UNROLL(4)
        for (int i = 0; i < kRowGroup; ++i) {
          const Pair<T> next = terms(top.in_row(std::min(row + i, last), length));
          sums[i] = {hn::Add(sums[i].first, top.inside_or(next.first, 0)),
                     hn::Add(sums[i].second, top.inside_or(next.second, 0))};
        }
      });
      HWY_UNROLL(4)
      for (int i = 0; i < kRowGroup; ++i) {
        totals[0][i] += hn::ReduceSum(Tag<T>(), sums[i].first);
        if (seconds != nullptr) totals[1][i] += hn::ReduceSum(Tag<T>(), sums[i].second);
      }
    }
    HWY_UNROLL(4)
    for (int i = 0; i < kRowGroup; ++i) {
      firsts[row + i] = static_cast<T>(totals[0][i]);
      if (seconds != nullptr) (*seconds)[row + i] = static_cast<T>(totals[1][i]);
    }
  }
}

template <typename T, typename Term>
HWY_INLINE void sum(const RowBlock<T>& block, PerRow<T>& totals, Term term) {
  sum_pairs<T>(block, totals, nullptr, [&](auto place) REFLUENT_INLINE { return Pair<T>{term(place), all<T>(0)}; });
}

template <typename T>
HWY_NOINLINE void sum_of(const RowBlock<T>& block, PerRow<T>& totals, const T* terms) {
  sum(block, totals, [&](auto place) REFLUENT_INLINE { return place.load(terms); });
}

// Softmax.

template <typename T>
constexpr T kMinusInfinity = -std::numeric_limits<T>::infinity();

/// It may miss a NaN, which spoils the row's sum all the same.
template <typename T>
HWY_INLINE void find_peaks(const RowBlock<T>& block, PerRow<T>& peaks) {
  for (int64_t row = 0; row < block.rows; row += kRowGroup) {
    Vector<T> best[kRowGroup];
    HWY_UNROLL(4)
    for (Vector<T>& each : best) each = all(kMinusInfinity<T>);
    for_each_column<T>(0, block.length, [&](auto top) REFLUENT_INLINE {
      HWY_UNROLL(4)
      for (int i = 0; i < kRowGroup; ++i) {
        const Vector<T> x = top.in_row(std::min(row + i, block.rows - 1), block.length).load(block.x);
        best[i] = hn::Max(best[i], top.inside_or(x, kMinusInfinity<T>));
      }
    });
    HWY_UNROLL(4)
    for (int i = 0; i < kRowGroup; ++i) peaks[row + i] = hn::ReduceMax(Tag<T>(), best[i]);
  }
}

// A whole block at once, so that short rows fill the vectors.
HWY_NOINLINE void exponentiate(const float* x, float* y, int64_t count) {
  fill_line(y, count, [&](auto place) REFLUENT_INLINE { return math::exp(place.load(x)); });
}

HWY_NOINLINE void exponentiate(const double* x, double* y, int64_t count) {
  for (int64_t i = 0; i < count; ++i) y[i] = std::exp(x[i]);
}

void take_logarithms(float* x, int64_t count) {
  fill_line(x, count, [&](auto place) REFLUENT_INLINE { return math::log(place.load(x)); });
}

void take_logarithms(double* x, int64_t count) {
  for (int64_t i = 0; i < count; ++i) x[i] = std::log(x[i]);
}

/// Stores exp(x - shift), and gives each row's shift and total.
template <typename T>
HWY_NOINLINE void weigh(const RowBlock<T>& block, bool is_masked, PerRow<T>& shifts, PerRow<T>& totals) {
  find_peaks(block, shifts);
  if (is_masked) std::replace(shifts.begin(), shifts.begin() + block.rows, kMinusInfinity<T>, T{0});
  fill(block,
       [x = block.x, &shifts](auto place) REFLUENT_INLINE { return hn::Sub(place.load(x), place.of_row(shifts)); });
  exponentiate(block.result, block.result, block.rows * block.length);
  sum_of(block, totals, block.result);
}

template <typename T>
HWY_NOINLINE void softmax(const RowBlock<T>& block, bool is_masked) {
  PerRow<T> shifts;
  PerRow<T> factors;
  weigh(block, is_masked, shifts, factors);
  fill_line(factors.data(), block.rows, [&](auto place) REFLUENT_INLINE {
    const Vector<T> total = place.load(factors.data());
    return hn::IfThenZeroElse(hn::Eq(total, all<T>(0)), hn::Div(all<T>(1), total));
  });
  fill(block,
       [&, y = block.result](auto place) REFLUENT_INLINE { return hn::Mul(place.load(y), place.of_row(factors)); });
}

template <typename T, bool kIsMasked>
void softmax(const RowBlock<T>& block) {
  softmax(block, kIsMasked);
}

template <typename T>
void log_softmax(const RowBlock<T>& block) {
  PerRow<T> shifts;
  PerRow<T> logarithms;
  weigh(block, false, shifts, logarithms);
  take_logarithms(logarithms.data(), block.rows);
  fill(block, [&, x = block.x](auto place) REFLUENT_INLINE {
    return hn::Sub(hn::Sub(place.load(x), place.of_row(shifts)), place.of_row(logarithms));
  });
}

template <typename T>
void softmax_backward(const RowBlock<T>& block) {
  const T* const y = block.x;
  const T* const gradient = block.gradient;
  PerRow<T> totals;
  sum(block, totals, [&](auto place) REFLUENT_INLINE { return hn::Mul(place.load(gradient), place.load(y)); });
  fill(block, [&](auto place) REFLUENT_INLINE {
    return hn::Mul(place.load(y), hn::Sub(place.load(gradient), place.of_row(totals)));
  });
}

template <typename T>
void log_softmax_backward(const RowBlock<T>& block) {
  PerRow<T> totals;
  sum_of(block, totals, block.gradient);
  exponentiate(block.x, block.result, block.rows * block.length);
  fill(block, [&, gradient = block.gradient, weights = block.result](auto place) REFLUENT_INLINE {
    return hn::Sub(place.load(gradient), hn::Mul(place.load(weights), place.of_row(totals)));
  });
}

// The norms. `Moments` in nn/normalization.cc explains the pivot, the scale and the residue.

template <typename T>
struct Moments {
  HWY_NOINLINE Moments(const RowBlock<T>& block, bool centres) {
    pivots.fill(0);
    scales.fill(1);
    if (centres) {
      PerRow<T> totals;
      for (int64_t row = 0; row < block.rows; ++row) pivots[row] = block.x[row * block.length];
      sum(block, totals,
          [&](auto place) REFLUENT_INLINE { return hn::Sub(place.load(block.x), place.of_row(pivots)); });
      const Vector<T> share = all(1 / static_cast<T>(block.length));
      fill_line(pivots.data(), block.rows, [&](auto place) REFLUENT_INLINE {
        return hn::MulAdd(place.load(totals.data()), share, place.load(pivots.data()));
      });
    }
    if (measure(block, centres)) return;
    for (int64_t row = 0; row < block.rows; ++row) {
      if (!(inverses[row] > 0 && inverses[row] <= greatest_inverse())) rescale(block, row, centres);
    }
    measure(block, centres);
  }

  template <typename Place>
  HWY_INLINE Vector<T> deviations(Place place, const T* x) const {
    return hn::Mul(hn::Sub(place.load(x), place.of_row(pivots)), place.of_row(scales));
  }
  template <typename Place>
  HWY_INLINE Vector<T> standardised(Place place, const T* x) const {
    return hn::Mul(hn::Sub(deviations(place, x), place.of_row(residues)), place.of_row(inverses));
  }

  /// Beyond this, squares that matter may have underflowed.
  static T greatest_inverse() { return std::sqrt(std::numeric_limits<T>::epsilon() / std::numeric_limits<T>::min()); }

  /// Sets the residues and the inverses. False if the squares of some row left the type's range.
  HWY_NOINLINE bool measure(const RowBlock<T>& block, bool centres) {
    sum_pairs<T>(block, residues, &inverses, [&](auto place) REFLUENT_INLINE {
      const Vector<T> terms = deviations(place, block.x);
      return Pair<T>{terms, hn::Mul(terms, terms)};
    });
    const Vector<T> share = all(1 / static_cast<T>(block.length));
    const Vector<T> root_eps = all(static_cast<T>(std::sqrt(block.eps)));
    bool is_in_range = true;
    for_each_column<T>(0, block.rows, [&](auto place) REFLUENT_INLINE {
      const Vector<T> mean = centres ? hn::Mul(place.load(residues.data()), share) : all<T>(0);
      const Vector<T> excess = hn::NegMulAdd(mean, mean, hn::Mul(place.load(inverses.data()), share));
      const Vector<T> floor = hn::Mul(root_eps, place.load(scales.data()));
      const Vector<T> variance = hn::MulAdd(floor, floor, hn::IfThenZeroElse(hn::Lt(excess, all<T>(0)), excess));
      const Vector<T> inverse = place.inside_or(hn::Div(all<T>(1), hn::Sqrt(variance)), 1);
      place.store(mean, residues.data());
      place.store(inverse, inverses.data());
      const auto fits = hn::And(hn::Gt(inverse, all<T>(0)), hn::Le(inverse, all(greatest_inverse())));
      is_in_range = is_in_range && hn::AllTrue(Tag<T>(), fits);
    });
    return is_in_range;
  }

  /// For the rare row that needs a scale.
  HWY_NOINLINE void rescale(const RowBlock<T>& block, int64_t row, bool centres) {
    constexpr double kLeastSpread = std::numeric_limits<T>::min();
    const std::span x(block.x + (row * block.length), block.length);
    const T first = centres ? x[0] : 0;
    double mean = 0;
    double spread = 0;
    for (const T value : x) {
      const double part = (value - first) / static_cast<double>(block.length);
      mean += part;
      spread += std::abs(part);
    }
    pivots[row] = centres && std::isfinite(spread) ? static_cast<T>(first + mean) : 0;
    scales[row] =
        static_cast<T>(1 / std::min(std::max({kLeastSpread, std::sqrt(block.eps), spread}), 1 / kLeastSpread));
  }

  PerRow<T> pivots, scales, residues, inverses;
};

template <typename T, bool kCentres>
void norm(const RowBlock<T>& block) {
  const Moments<T> moments(block, kCentres);
  fill(block, [&, x = block.x, weight = block.weight, bias = block.bias](auto place) REFLUENT_INLINE {
    const Vector<T> weighted = hn::Mul(moments.standardised(place, x), place.of_column(weight));
    return kCentres ? hn::Add(weighted, place.of_column(bias)) : weighted;
  });
}

// The moments are found again. That costs little while the rows are in the cache, and the norm needs no second result.
template <typename T>
HWY_NOINLINE void norm_backward(const RowBlock<T>& block, bool centres) {
  const Moments<T> moments(block, centres);
  const int64_t rows = block.rows;
  const int64_t length = block.length;
  const T* const gradient = block.gradient;
  const T* const weight = block.weight;
  const T* const standardised = block.result;
  fill(block, [&, x = block.x](auto place) REFLUENT_INLINE { return moments.standardised(place, x); });

  for_each_column<T>(0, length, [&, sums = block.weight_gradients](auto top) REFLUENT_INLINE {
    Vector<T> of_weight = all<T>(0);
    Vector<T> of_bias = all<T>(0);
    for (int64_t row = 0; row < rows; ++row) {
      const auto place = top.in_row(row, length);
      of_weight = hn::MulAdd(place.load(gradient), place.load(standardised), of_weight);
      of_bias = hn::Add(place.load(gradient), of_bias);
    }
    top.store(hn::Add(top.load(sums), of_weight), sums);
    if (centres) top.store(hn::Add(top.load(sums + length), of_bias), sums + length);
  });

  const auto weighted = [&](auto place)
                            REFLUENT_INLINE { return hn::Mul(place.load(gradient), place.of_column(weight)); };
  PerRow<T> means;
  PerRow<T> projections;
  PerRow<T> factors;
  sum_pairs<T>(block, means, &projections, [&](auto place) REFLUENT_INLINE {
    return Pair<T>{weighted(place), hn::Mul(weighted(place), place.load(standardised))};
  });
  const Vector<T> share = all(1 / static_cast<T>(length));
  for_each_column<T>(0, rows, [&](auto place) REFLUENT_INLINE {
    place.store(centres ? hn::Mul(place.load(means.data()), share) : all<T>(0), means.data());
    place.store(hn::Mul(place.load(projections.data()), share), projections.data());
    place.store(hn::Mul(place.load(moments.inverses.data()), place.load(moments.scales.data())), factors.data());
  });
  fill(block, [&](auto place) REFLUENT_INLINE {
    const Vector<T> centred = hn::Sub(weighted(place), place.of_row(means));
    return hn::Mul(hn::NegMulAdd(place.load(standardised), place.of_row(projections), centred), place.of_row(factors));
  });
}

template <typename T, bool kCentres>
void norm_backward(const RowBlock<T>& block) {
  norm_backward(block, kCentres);
}

#undef REFLUENT_INLINE

template <typename T>
const RowKernel<T>* find_kernel(std::string_view name) {
  static constexpr auto kKernels = std::to_array<RowKernel<T>>({
      {"softmax", softmax<T, false>, false, 2},
      {"masked_softmax", softmax<T, true>, false, 2},
      {"softmax_backward", softmax_backward<T>, true, 0.8},
      {"log_softmax", log_softmax<T>, false, 2},
      {"log_softmax_backward", log_softmax_backward<T>, true, 2},
      {"layer_norm", norm<T, true>, false, 1},
      {"layer_norm_backward", norm_backward<T, true>, true, 2},
      {"rms_norm", norm<T, false>, false, 1},
      {"rms_norm_backward", norm_backward<T, false>, true, 2},
  });
  const auto* found = std::ranges::find(kKernels, name, &RowKernel<T>::name);
  return found == kKernels.end() ? nullptr : found;
}

}  // namespace

const RowKernel<float>* float_row_kernel(std::string_view name) { return find_kernel<float>(name); }
const RowKernel<double>* double_row_kernel(std::string_view name) { return find_kernel<double>(name); }

}  // namespace refluent::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace refluent::kernels::cpu {

HWY_EXPORT(float_row_kernel);
HWY_EXPORT(double_row_kernel);

template <>
const RowKernel<float>* find_row_kernel(std::string_view name) {
  return HWY_DYNAMIC_DISPATCH(float_row_kernel)(name);
}

template <>
const RowKernel<double>* find_row_kernel(std::string_view name) {
  return HWY_DYNAMIC_DISPATCH(double_row_kernel)(name);
}

}  // namespace refluent::kernels::cpu
#endif
