#include "kernels/cpu/attention/score_kernels.h"

#include <cmath>
#include <limits>

#include "base/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/score_kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/regions/vector_math-inl.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace refluent::kernels::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
constexpr T kHidden = -std::numeric_limits<T>::infinity();

/// exp(x) for an x that is not positive. What would be denormal is zero, since products of such numbers can be slow.
HWY_INLINE math::Floats weight_of(math::Floats x) {
  const auto [exponent, fraction] = math::exponential(x);
  const math::Floats scale = math::power_of_two(exponent);
  return hn::IfThenZeroElse(hn::Lt(x, math::all(-87)), hn::MulAdd(scale, fraction, scale));
}

HWY_INLINE hn::Vec<Tag<double>> weight_of(hn::Vec<Tag<double>> x) {
  HWY_ALIGN double lanes[kLanes<double>];
  hn::Store(x, Tag<double>(), lanes);
  for (double& lane : lanes) lane = std::exp(lane);
  return hn::Load(Tag<double>(), lanes);
}

template <typename T>
void read_floats(const T* mask, int64_t count, T* terms, MaskSurvey& survey) {
  const Tag<T> d;
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    const auto some = hn::LoadU(d, mask + i);
    survey.shows |= !hn::AllTrue(d, hn::Eq(some, hn::Set(d, kHidden<T>)));
    survey.changes |= !hn::AllTrue(d, hn::Eq(some, hn::Zero(d)));
    hn::StoreU(some, d, terms + i);
  }
  for (; i < count; ++i) {
    survey.shows |= mask[i] != kHidden<T>;
    survey.changes |= mask[i] != 0;
    terms[i] = mask[i];
  }
}

template <typename T>
void read_bools(const bool* mask, int64_t count, T* terms, MaskSurvey& survey) {
  const Tag<T> d;
  const hn::RebindToUnsigned<Tag<T>> words;
  const auto* const bytes = reinterpret_cast<const uint8_t*>(mask);
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    const auto flags = hn::PromoteTo(words, hn::LoadU(hn::Rebind<uint8_t, Tag<T>>(), bytes + i));
    const auto hides = hn::RebindMask(d, hn::Eq(flags, hn::Zero(words)));
    survey.shows |= !hn::AllTrue(d, hides);
    survey.changes |= !hn::AllFalse(d, hides);
    hn::StoreU(hn::IfThenElseZero(hides, hn::Set(d, kHidden<T>)), d, terms + i);
  }
  for (; i < count; ++i) {
    (mask[i] ? survey.shows : survey.changes) = true;
    terms[i] = mask[i] ? 0 : kHidden<T>;
  }
}

template <typename T>
void apply_mask(const ScoreTile<T>& tile, const T* terms, bool selects) {
  const Tag<T> d;
  const auto [scores, keys, columns] = tile;
  for (int64_t row = 0; row < keys * kTileQueries<T>; row += kTileQueries<T>) {
    for (int64_t i = row; i < row + columns; i += kLanes<T>) {
      const auto term = hn::Load(d, terms + i);
      const auto score = hn::Load(d, scores + i);
      hn::Store(selects ? hn::IfThenElse(hn::Eq(term, hn::Zero(d)), score, term) : hn::Add(score, term), d, scores + i);
    }
  }
}

template <typename T>
void weigh(const ScoreTile<T>& tile, T* peaks, T* totals, T* sums, int64_t rows) {
  constexpr int64_t kPitch = kTileQueries<T>;
  const Tag<T> d;
  const auto [scores, keys, columns] = tile;
  for (int64_t column = 0; column < columns; column += kLanes<T>) {
    T* const first = scores + column;
    T* const end = first + (keys * kPitch);
    const auto before = hn::Load(d, peaks + column);
    // The maximum may miss a NaN, which spoils the total all the same. Two chains hide its latency.
    auto peak = hn::Max(hn::Load(d, end - kPitch), before);
    auto other = before;
    for (const T* at = first; at + kPitch < end; at += 2 * kPitch) {
      peak = hn::Max(hn::Load(d, at), peak);
      other = hn::Max(hn::Load(d, at + kPitch), other);
    }
    peak = hn::Max(peak, other);
    const auto shift = hn::IfThenZeroElse(hn::Eq(peak, hn::Set(d, kHidden<T>)), peak);
    auto total = hn::Zero(d);
    HWY_UNROLL(2)
    for (T* at = first; at < end; at += kPitch) {
      const auto weight = weight_of(hn::Sub(hn::Load(d, at), shift));
      total = hn::Add(total, weight);
      hn::Store(weight, d, at);
    }
    const auto decay = weight_of(hn::Sub(before, shift));
    hn::Store(hn::MulAdd(hn::Load(d, totals + column), decay, total), d, totals + column);
    hn::Store(peak, d, peaks + column);
    if (hn::AllTrue(d, hn::Eq(before, peak))) continue;
    for (T* at = sums + column; at < sums + (rows * kPitch); at += kPitch) {
      hn::Store(hn::Mul(hn::Load(d, at), decay), d, at);
    }
  }
}

template <typename T>
void differentiate(const ScoreTile<T>& tile, T* slopes, const T* shifts, const T* factors, const T* means) {
  const Tag<T> d;
  const auto [scores, keys, columns] = tile;
  for (int64_t column = 0; column < columns; column += kLanes<T>) {
    const auto shift = hn::Load(d, shifts + column);
    const auto factor = hn::Load(d, factors + column);
    const auto mean = hn::Load(d, means + column);
    HWY_UNROLL(2)
    for (int64_t i = column; i < keys * kTileQueries<T>; i += kTileQueries<T>) {
      const auto weight = hn::Mul(weight_of(hn::Sub(hn::Load(d, scores + i), shift)), factor);
      hn::Store(weight, d, scores + i);
      hn::Store(hn::Mul(weight, hn::Sub(hn::Load(d, slopes + i), mean)), d, slopes + i);
    }
  }
}

template <typename T>
void draw(const ScoreTile<T>& tile, const TileDropout& dropout) {
  const auto [key, first, query_step, rate, scale] = dropout;
  for (int64_t row = 0; row < tile.keys; ++row) {
    for (int64_t column = 0; column < tile.columns; column += kLanes<T>) {
      T* const factors = tile.scores + (row * kTileQueries<T>)+column;
      // A fixed count, which the compiler turns into vectors.
      for (int64_t i = 0; i < kLanes<T>; ++i) {
        const bool stays = ir::random_element<float>(key, first + row + ((column + i) * query_step)) >= rate;
        factors[i] = stays ? static_cast<T>(scale) : 0;
      }
    }
  }
}

template <typename T>
void scale(const ScoreTile<T>& tile, const T* factors, int64_t pitch) {
  const Tag<T> d;
  const auto [scores, keys, columns] = tile;
  for (T* row = scores; row < scores + (keys * kTileQueries<T>); row += kTileQueries<T>, factors += pitch) {
    for (int64_t i = 0; i < columns; i += kLanes<T>) {
      hn::Store(hn::Mul(hn::Load(d, row + i), hn::Load(d, factors + i)), d, row + i);
    }
  }
}

template <typename T>
T dot(const T* a, const T* b, int64_t count) {
  const Tag<T> d;
  auto sums = hn::Zero(d);
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) sums = hn::MulAdd(hn::LoadU(d, a + i), hn::LoadU(d, b + i), sums);
  T total = hn::ReduceSum(d, sums);
  for (; i < count; ++i) total += a[i] * b[i];
  return total;
}

template <typename T>
ScoreKernels<T> kernels_for() {
  return {read_bools<T>, read_floats<T>, apply_mask<T>, weigh<T>, differentiate<T>, draw<T>, scale<T>, dot<T>};
}

}  // namespace

ScoreKernels<float> float_score_kernels() { return kernels_for<float>(); }
ScoreKernels<double> double_score_kernels() { return kernels_for<double>(); }

}  // namespace refluent::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace refluent::kernels::cpu {

HWY_EXPORT(float_score_kernels);
HWY_EXPORT(double_score_kernels);

template <>
ScoreKernels<float> score_kernels() {
  return HWY_DYNAMIC_DISPATCH(float_score_kernels)();
}

template <>
ScoreKernels<double> score_kernels() {
  return HWY_DYNAMIC_DISPATCH(double_score_kernels)();
}

}  // namespace refluent::kernels::cpu
#endif
