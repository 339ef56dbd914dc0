// Each function is reduced to a small range, where a Taylor series, or for erfc a fit, is cut off below the last place.
#include "kernels/native/functions.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>

namespace refluent::kernels::native {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool is_double(Value x) { return x.type.element == Element::kFloat64; }

template <typename T>
T by_type(Value x, T for_float32, T for_float64) {
  return is_double(x) ? for_float64 : for_float32;
}

int fraction_bits(Value x) { return by_type(x, 23, 52); }
int bias(Value x) { return by_type(x, 127, 1023); }

/// Adding it rounds to a whole number, and leaves that in the low bits.
Value rounder(Value x) { return like(x, std::ldexp(1.5, fraction_bits(x))); }

// Both keep NaN.
Value at_most(Value x, double limit) { return x.builder->emit(Operation::kLesser, {like(x, limit), x}); }
Value at_least(Value x, double limit) { return x.builder->emit(Operation::kGreater, {like(x, limit), x}); }

double factorial(int n) { return n == 0 ? 1 : n * factorial(n - 1); }

/// The sum of `coefficient(i) * x^i`. Even and odd terms are summed apart, which halves the chain that each waits on.
Value series(Value x, int terms, const std::function<double(int)>& coefficient) {
  const Value square = x * x;
  const auto every_other = [&](int first) {
    int i = first + ((terms - 1 - first) / 2 * 2);
    Value sum = like(x, coefficient(i));
    for (i -= 2; i >= 0; i -= 2) sum = multiply_add(sum, square, like(x, coefficient(i)));
    return sum;
  };
  return multiply_add(every_other(1), x, every_other(0));
}

// The first part of ln 2 has so few bits that its product with any exponent is exact.
Value ln2_high(Value x) { return like(x, by_type(x, 0x1.62e4p-1, 0x1.62e42feep-1)); }
Value ln2_low(Value x) { return like(x, by_type(x, std::numbers::ln2 - 0x1.62e4p-1, 0x1.a39ef35793c76p-33)); }

/// exp(x) = 2^whole * (1 + fraction).
struct Exponential {
  explicit Exponential(Value x) : shifted(multiply_add(x, like(x, std::numbers::log2e), rounder(x))) {
    const Value rest = multiply_subtract(whole(), ln2_low(x), multiply_subtract(whole(), ln2_high(x), x));
    const Value tail = series(rest, by_type(x, 6, 12), [](int i) { return 1 / factorial(i + 2); });
    fraction = multiply_add(rest * rest, tail, rest);
  }

  Value whole() const { return shifted - rounder(shifted); }

  /// 2^(whole + more), which must be a normal number.
  Value power(int more = 0) const {
    const Value bits = shifted.bits();
    return ((bits + like(bits, bias(shifted) + more)) << fraction_bits(shifted)).as(shifted.type.element);
  }

  /// 2^more * exp(x), whether or not that is a normal number.
  Value scaled(int more = 0) const {
    const Value mantissa = fraction + like(fraction, 1);
    if (shifted.builder->target().has_scale) {
      return shifted.builder->emit(Operation::kScale, {mantissa, whole() - like(shifted, -more)});
    }
    // Each half of the power is a normal number.
    const Value twice = shifted.bits() - rounder(shifted).bits() + like(shifted.bits(), (2 * bias(shifted)) + more);
    const auto as_power = [&](Value exponent) { return (exponent << fraction_bits(shifted)).as(shifted.type.element); };
    return mantissa * as_power(twice >> 1) * as_power(twice - (twice >> 1));
  }

  Value shifted, fraction;
};

/// exp(x) - 1, for an x that is not negative and not large.
Value growth(Value x) {
  const Exponential parts(x);
  return multiply_add(parts.power(), parts.fraction, parts.power() - like(x, 1));
}

Value half_exp(Value size) { return Exponential(at_most(size, by_type(size, 90.0, 711.0))).scaled(-1); }

template <typename T>
void apply_to_lanes(std::byte* lanes, int count, double (*function)(double)) {
  for (T& lane : std::span(reinterpret_cast<T*>(lanes), count)) lane = static_cast<T>(function(lane));
}

/// sin(x + quarters * pi / 2).
Value circular(Value x, int quarters, double (*exact)(double)) {
  constexpr double kFirst = std::numbers::pi / 2;
  constexpr double kSecondPart = 0x1.1a62633145c07p-54;
  constexpr double kHigh = static_cast<float>(kFirst);
  constexpr double kMiddle = static_cast<float>(kFirst - kHigh);
  const Value shifted = multiply_add(x, like(x, 1 / kFirst), rounder(x));
  Value rest = x;
  for (const double part : by_type(x, std::array{kHigh, kMiddle, kFirst - kHigh - kMiddle + kSecondPart},
                                   std::array{kFirst, kSecondPart, -0x1.f1976b7ed8fbcp-110})) {
    rest = multiply_subtract(shifted - rounder(x), like(x, part), rest);
  }
  const Value square = rest * rest;
  const Value odd =
      series(square, by_type(x, 4, 8), [](int i) { return (i % 2 == 0 ? -1 : 1) / factorial(2 * i + 3); });
  const Value even =
      series(square, by_type(x, 5, 8), [](int i) { return (i % 2 == 0 ? -1 : 1) / factorial(2 * i + 2); });
  const Value quadrant = shifted.bits() + like(x.bits(), quarters);
  const Value one = like(quadrant, 1);
  Value near = select(equal(quadrant & one, one), multiply_add(square, even, like(x, 1)),
                      multiply_add(square * rest, odd, rest));
  near = near ^ sign_of((quadrant << (8 * bytes_of(x.type.element) - 2)).as(x.type.element));
  if (quarters == 0) near = select(equal(x, like(x, 0)), x, near);

  // Three parts of pi are too few for an angle this large, so the C library takes over.
  Builder& builder = *x.builder;
  const Value is_far = like(x, by_type(x, 1e4, 1e9)) < magnitude(x);
  const Address lanes = builder.allocate(x.type.bytes());
  builder.store(x, lanes);
  const auto apply = is_double(x) ? apply_to_lanes<double> : apply_to_lanes<float>;
  builder.escape(builder.any(is_far), Relation::kNotEqual, builder.word(0),
                 {[=, offset = lanes.bytes, count = x.type.lanes](const Invocation& run, int64_t, int64_t) {
                   apply(run.frame + offset, count, exact);
                 }});
  return select(is_far, builder.load(x.type, lanes), near);
}

// Chebyshev fits of erfc(x) exp(x^2) (x + c) in (x - c) / (x + c), as far as erfc is not zero: with c = 2 for float32,
// and 3 for float64.
constexpr auto kErfcOfFloat32 =
    std::to_array<double>({1.0215827, -0.687160945, 0.279472607, -0.036435473, -0.0215132265, 0.00643050004,
                           0.00307533661, -0.000706831441, -0.000561407706, -7.12329676e-05});
constexpr auto kErfcOfFloat64 = std::to_array<double>(
    {1.0740069070883398,      -0.8833944531698837,     0.5902283571041006,     -0.31046726190055335,
     0.11952776128737781,     -0.026827234624936122,   -0.001212416629496203,  0.0030340620078769527,
     -0.0005483096617440871,  -0.0002767778985155426,  0.00010756126189733491, 3.0398396692773668e-05,
     -1.7469538674454155e-05, -4.749816286671137e-06,  2.7624311385785647e-06, 9.995967191811939e-07,
     -4.0259279355977996e-07, -2.3333972736024596e-07, 4.015041148670902e-08,  4.894159324138131e-08,
     2.4924457147235315e-09,  -6.4290412817712355e-09, -1.6290648090025692e-09});

/// erfc(|x|).
Value gaussian_tail(Value x) {
  const Value zero = like(x, 0);
  const Value vanishes = like(x, by_type(x, 10.1, 27.3)) < magnitude(x);
  const Value size = select(vanishes, zero, magnitude(x));
  const Value centre = like(x, by_type(x, 2, 3));
  const Value place = (size - centre) / (size + centre);
  const std::span<const double> fit = by_type<std::span<const double>>(x, kErfcOfFloat32, kErfcOfFloat64);
  // The first term is added last, so that the sum rounds once where it is largest.
  const Value rest = series(place, static_cast<int>(fit.size()) - 1, [&](int i) { return fit[i + 1]; });
  const Value factor = multiply_add(rest, place, like(x, fit[0])) / (size + centre);
  // The exponential would magnify the rounding of the square some hundredfold.
  const Value square = size * size;
  const Value corrected = multiply_add(factor, multiply_subtract(size, size, square), factor);
  return select(vanishes, zero, Exponential(negated(square)).scaled() * corrected);
}

}  // namespace

Value exp(Value x) {
  // Masked scores are common, and some processors take hundreds of cycles to underflow.
  const Value vanishes = x < like(x, by_type(x, -104.0, -745.2));
  const Value zero = like(x, 0);
  return select(vanishes, zero, Exponential(at_most(select(vanishes, zero, x), by_type(x, 89.0, 710.0))).scaled());
}

Value expm1(Value x) {
  const Exponential parts(at_most(at_least(x, by_type(x, -20.0, -40.0)), by_type(x, 89.0, 710.0)));
  const Value half = multiply_add(parts.power(-1), parts.fraction, parts.power(-1) - like(x, 0.5));
  return select(magnitude(x) < like(x, std::ldexp(0.25, -fraction_bits(x))), x, half + half);
}

Value tanh(Value x) {
  const Value size = at_most(magnitude(x), by_type(x, 10.0, 20.0));
  const Value grown = growth(size + size);
  return (grown / (grown + like(x, 2))) | sign_of(x);
}

Value sigmoid(Value x) {
  const Value small = exp(x | like(x, -0.0));
  return select(x < like(x, 0), small, like(x, 1)) / (small + like(x, 1));
}

Value sinh(Value x) {
  constexpr double kLarge = 20;
  const Value grown = growth(at_most(magnitude(x), kLarge));
  const Value near = (grown + (grown / (grown + like(x, 1)))) * like(x, 0.5);
  return select(like(x, kLarge) < magnitude(x), half_exp(magnitude(x)), near) | sign_of(x);
}

Value cosh(Value x) {
  const Value half = half_exp(magnitude(x));
  return half + (like(x, 0.25) / half);
}

Value log(Value x) {
  const Element element = x.type.element;
  const Value one = like(x, 1);
  const Value unit = like(x, std::ldexp(1, fraction_bits(x)));
  const Value is_tiny = x < like(x, std::ldexp(1, 1 - bias(x)));
  // x = 2^exponent * (1 + f), where 1 + f is between the square roots of a half and of two.
  const Value least = like(x, std::numbers::sqrt2 / 2).bits();
  const Value moved = (x * select(is_tiny, unit, one)).bits() + (one.bits() - least);
  const Value fraction_mask = like(moved, std::ldexp(1, fraction_bits(x)) - 1);
  const Value f = ((moved & fraction_mask) + least).as(element) - one;
  const double offset = std::ldexp(1, fraction_bits(x)) + bias(x);
  const Value exponent =
      (unit | (moved >> fraction_bits(x))) - select(is_tiny, like(x, offset + fraction_bits(x)), like(x, offset));
  // log(1 + f) = 2 atanh(s), and 2 s = f - s f.
  const Value s = f / (f + like(x, 2));
  const Value square = s * s;
  const Value tail = series(square, by_type(x, 4, 10), [](int i) { return 2.0 / ((2 * i) + 3); });
  const Value low = multiply_subtract(s, multiply_subtract(square, tail, f), multiply_add(exponent, ln2_low(x), f));
  const Value finite = select(x < like(x, kInfinity), multiply_add(exponent, ln2_high(x), low), x);
  const Value edge = select(equal(x, like(x, 0)), like(x, -kInfinity), like(x, std::nan("")));
  return select(x <= like(x, 0), edge, finite);
}

Value log1p(Value x) {
  const Value sum = x + like(x, 1);
  // What rounding took from the sum, times the slope of the logarithm there.
  const Value lost = (x - (sum - like(x, 1))) / sum;
  return magnitude(log(sum) + select(is_nan(lost), like(x, 0), lost)) | sign_of(x);
}

Value erf(Value x) {
  const Value size = at_most(magnitude(x), 1);
  const Value excess = series(size * size, by_type(x, 11, 18), [](int i) {
    constexpr double kSlopeLessOne = 0.1283791670955125739;
    return i == 0 ? kSlopeLessOne : (i % 2 == 0 ? 2 : -2) * std::numbers::inv_sqrtpi / (factorial(i) * ((2 * i) + 1));
  });
  return select(size < like(x, 1), multiply_add(size, excess, size), like(x, 1) - gaussian_tail(x)) | sign_of(x);
}

Value erfc(Value x) {
  const Value tail = gaussian_tail(x);
  return select(x < like(x, 0), like(x, 2) - tail, tail);
}

Value sin(Value x) {
  return circular(x, 0, [](double angle) { return std::sin(angle); });
}

Value cos(Value x) {
  return circular(x, 1, [](double angle) { return std::cos(angle); });
}

}  // namespace refluent::kernels::native
