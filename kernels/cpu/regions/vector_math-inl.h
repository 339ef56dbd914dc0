// Float32 functions that are within three units in the last place everywhere, or five for erfc, denormals included.
// They give what the C library does at zeros, infinities and NaN. Each polynomial is a minimax fit over the range that
// its comment gives.
#if defined(REFLUENT_KERNELS_CPU_VECTOR_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REFLUENT_KERNELS_CPU_VECTOR_MATH_INL_H_
#undef REFLUENT_KERNELS_CPU_VECTOR_MATH_INL_H_
#else
#define REFLUENT_KERNELS_CPU_VECTOR_MATH_INL_H_
#endif

#include <limits>
#include <numbers>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace refluent::kernels::cpu::HWY_NAMESPACE::math {

using Floats = hn::Vec<Tag<float>>;
using Integers = hn::Vec<Tag<int32_t>>;

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
// The first part of ln 2 has so few bits that its product with any exponent is exact.
inline constexpr float kLn2High = 0x1.62e4p-1F;
inline constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);

HWY_INLINE Floats all(float value) { return hn::Set(Tag<float>(), value); }
HWY_INLINE Integers integers(int32_t value) { return hn::Set(Tag<int32_t>(), value); }
HWY_INLINE Integers bits_of(Floats x) { return hn::BitCast(Tag<int32_t>(), x); }

/// Keeps NaN.
HWY_INLINE Floats at_most(Floats x, float limit) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  return hn::Min(all(limit), x);
#else
  return hn::IfThenElse(hn::Gt(x, all(limit)), all(limit), x);
#endif
}

/// Takes the coefficients from the constant up.
template <typename... Rest>
HWY_INLINE Floats polynomial([[maybe_unused]] Floats x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return all(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, all(first));
  }
}

HWY_INLINE Floats power_of_two(Integers exponent) {
  return hn::BitCast(Tag<float>(), hn::ShiftLeft<23>(hn::Add(exponent, integers(127))));
}

/// exp(x) = 2^exponent * (1 + fraction).
struct Exponential {
  Integers exponent;
  Floats fraction;
};

/// Of x, which is `high` itself, or its rounded sum with a `low` part.
template <typename... Low>
HWY_INLINE Exponential exponential_of_parts(Floats x, Floats high, Low... low) {
  // Adding this rounds to a whole number, and leaves it in the low bits.
  const Floats rounder = all(0x1.8p23F);
  const Floats shifted = hn::MulAdd(x, all(std::numbers::log2e_v<float>), rounder);
  const Floats whole = hn::Sub(shifted, rounder);
  Floats rest = hn::NegMulAdd(whole, all(kLn2High), high);
  if constexpr (sizeof...(low) == 0) {
    rest = hn::NegMulAdd(whole, all(kLn2Low), rest);
  } else {
    rest = hn::Add(rest, hn::NegMulAdd(whole, all(kLn2Low), low...));
  }
  // |rest| <= ln(2) / 2.
  const Floats tail = polynomial(rest, 0.49999997F, 0.16666542F, 0.041667204F, 0.008366647F, 0.0013882497F);
  return {hn::Sub(bits_of(shifted), bits_of(rounder)), hn::MulAdd(hn::Mul(rest, rest), tail, rest)};
}

HWY_INLINE Exponential exponential(Floats x) { return exponential_of_parts(x, x); }

HWY_INLINE Floats exp(Floats x) {
  // Masked scores are common, and some processors take hundreds of cycles to underflow.
  const auto vanishes = hn::Lt(x, all(-104));
  const auto [exponent, fraction] = exponential(at_most(hn::IfThenZeroElse(vanishes, x), 89));
  // Each half of the power is a normal number, even where the whole is not.
  const Integers half = hn::ShiftRight<1>(exponent);
  const Floats scale = power_of_two(half);
  const Floats result = hn::Mul(hn::MulAdd(scale, fraction, scale), power_of_two(hn::Sub(exponent, half)));
  return hn::IfThenZeroElse(vanishes, result);
}

HWY_INLINE Floats expm1(Floats x) {
  const auto [exponent, fraction] = exponential(at_most(hn::IfThenElse(hn::Lt(x, all(-20)), all(-20), x), 89));
  const Floats half_scale = power_of_two(hn::Sub(exponent, integers(1)));
  const Floats half = hn::MulAdd(half_scale, fraction, hn::Sub(half_scale, all(0.5F)));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), all(0x1p-25F)), x, hn::Add(half, half));
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats size = at_most(hn::Abs(x), 10);
  const auto [exponent, fraction] = exponential(hn::Add(size, size));
  const Floats scale = power_of_two(exponent);
  const Floats grown = hn::MulAdd(scale, fraction, hn::Sub(scale, all(1)));
  return hn::CopySignToAbs(hn::Div(grown, hn::Add(grown, all(2))), x);
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats small = exp(hn::Neg(hn::Abs(x)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, all(0)), small, all(1)), hn::Add(small, all(1)));
}

HWY_INLINE Floats log(Floats x) {
  const auto is_tiny = hn::Lt(x, all(std::numeric_limits<float>::min()));
  const Integers bits = bits_of(hn::Mul(x, hn::IfThenElse(is_tiny, all(0x1p23F), all(1))));
  // x = 2^exponent * (1 + f), where 1 + f is between the square roots of a half and of two.
  const Integers shift = hn::ShiftRight<23>(hn::Sub(bits, bits_of(all(std::numbers::sqrt2_v<float> / 2))));
  const Floats f = hn::Sub(hn::BitCast(Tag<float>(), hn::Sub(bits, hn::ShiftLeft<23>(shift))), all(1));
  const Floats exponent = hn::Sub(hn::ConvertTo(Tag<float>(), shift), hn::IfThenElseZero(is_tiny, all(23)));
  const Floats tail = polynomial(f, -0.5F, 0.3333333F, -0.2500082F, 0.20001227F, -0.16623357F, 0.14201759F,
                                 -0.13160183F, 0.12761575F, -0.07634493F);
  const Floats low = hn::Add(hn::MulAdd(hn::Mul(f, f), tail, hn::Mul(exponent, all(kLn2Low))), f);
  const Floats finite = hn::IfThenElse(hn::Lt(x, all(kInfinity)), hn::MulAdd(exponent, all(kLn2High), low), x);
  const Floats edge = hn::IfThenElse(hn::Eq(x, all(0)), all(-kInfinity), hn::NaN(Tag<float>()));
  return hn::IfThenElse(hn::Le(x, all(0)), edge, finite);
}

HWY_INLINE Floats log1p(Floats x) {
  const Floats sum = hn::Add(x, all(1));
  // What rounding took from the sum, times the slope of the logarithm there.
  const Floats lost = hn::Div(hn::Sub(x, hn::Sub(sum, all(1))), sum);
  return hn::CopySign(hn::Add(log(sum), hn::IfThenZeroElse(hn::IsNaN(lost), lost)), x);
}

HWY_INLINE Floats erf(Floats x) {
  const Floats size = at_most(hn::Abs(x), 4);
  // erf(size) / size - 1, up to 1.
  const Floats excess = polynomial(hn::Mul(size, size), 0.12837917F, -0.37612626F, 0.112835854F, -0.026853813F,
                                   0.0051883277F, -0.00080101937F, 7.853861e-05F);
  // log(1 - erf(size)), from 1 to 4.
  const auto [exponent, fraction] =
      exponential(polynomial(hn::Sub(size, all(1)), -1.8496056F, -2.6389627F, -0.8431671F, -0.041304123F, 0.009567057F,
                             -0.0016028486F, 0.00013316268F));
  const Floats large = hn::NegMulAdd(power_of_two(exponent), hn::Add(fraction, all(1)), all(1));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Ge(size, all(1)), large, hn::MulAdd(size, excess, size)), x);
}

HWY_INLINE Floats erfc(Floats x) {
  const auto vanishes = hn::Gt(hn::Abs(x), all(10.1F));
  const Floats size = hn::IfThenZeroElse(vanishes, hn::Abs(x));
  // The exponential would magnify the rounding of the square a hundredfold. That of twelve leading bits is exact.
  const Floats head = hn::And(size, hn::BitCast(Tag<float>(), integers(~0xfff)));
  const Floats high = hn::Neg(hn::Mul(head, head));
  const Floats low = hn::Mul(hn::Sub(head, size), hn::Add(head, size));
  const auto [exponent, fraction] = exponential_of_parts(hn::Add(high, low), high, low);
  // erfc(size) * exp(size^2) * (size + 2), up to 10.2.
  const Floats sum = hn::Add(size, all(2));
  const Floats smooth =
      polynomial(hn::Div(hn::Sub(size, all(2)), sum), 1.0215827F, -0.68716085F, 0.27947137F, -0.03643677F,
                 -0.021501958F, 0.006438377F, 0.0030411158F, -0.0007310117F, -0.00052788254F, -4.4334654e-05F);
  // The power is raised to be a normal number, and the divisor makes up for that.
  constexpr int kRaise = 32;
  const Floats raised =
      hn::Mul(hn::MulAdd(smooth, fraction, smooth), power_of_two(hn::Add(exponent, integers(kRaise))));
  const Floats tail = hn::IfThenZeroElse(vanishes, hn::Div(raised, hn::Mul(sum, power_of_two(integers(kRaise)))));
  return hn::IfThenElse(hn::Lt(x, all(0)), hn::Sub(all(2), tail), tail);
}

}  // namespace refluent::kernels::cpu::HWY_NAMESPACE::math
HWY_AFTER_NAMESPACE();

#endif
