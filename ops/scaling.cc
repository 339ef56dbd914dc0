#include "ops/scaling.h"

#include <cmath>
#include <numbers>

#include "ops/ops.h"

namespace refluent::inline ops {
namespace {

/// Stands in for the greatest magnitude, which an empty axis lacks. It may overflow: that only says "huge".
Variable total_magnitude(const Variable& x, const Axes& axes, bool keepdims) {
  return sum(abs(stop_gradient(x)), {.axis = axes, .keepdims = keepdims});
}

}  // namespace

SquaresScale::SquaresScale(const Variable& x, const Axes& axes, double down, double up) {
  if (x.dtype() != DType::kFloat64) return;
  // There may be a factor for every few elements, so each is one of three. The lower limit leaves room for
  // differences, which may be 2^-53 of the values.
  const Variable magnitude = total_magnitude(x, axes, true);
  factor_ = where(magnitude > 0x1p480, down, where(magnitude < 0x1p-400, up, ones_like(magnitude)));
}

SquaresScale::SquaresScale(const Variables& values) {
  if (result_type({values.begin(), values.end()}) != DType::kFloat64) return;
  Variable total;
  for (const Variable& value : values) {
    const Variable magnitude = total_magnitude(widened(value), {}, false);
    total = total.valid() ? total + magnitude : magnitude;
  }
  // One factor can afford to bring the sum near 1, where derivatives of any order have room.
  constexpr double kLargestExponent = 1000;
  const Variable exponent = where(total > 0, round(log(total) / std::numbers::ln2), 0);
  factor_ = pow(2, -clip(exponent, {.min = -kLargestExponent, .max = kLargestExponent}));
}

Variable SquaresScale::applied(const Variable& x) const { return only_widens() ? widened(x) : widened(x) * factor_; }

Variable SquaresScale::removed(const Variable& result) const { return only_widens() ? result : result / factor_; }

Variable balanced_factors(const Variable& x) {
  // Exponents are counted in units of 128 bits, so ordinary factors are left alone and a short table has every power.
  constexpr int kUnit = 128;
  constexpr int kMostUnits = 15;
  constexpr double kUnitsInRange = 1022.0 / kUnit;
  const Variable magnitude = abs(stop_gradient(x));
  const Variable exponents =
      where((magnitude > 0) & isfinite(magnitude), log(magnitude), 0) / (kUnit * std::numbers::ln2);
  const Variable running = cumulative_sum(exponents, {.axis = -1});
  const Variable total = sum(exponents, {.axis = -1, .keepdims = true});

  // Every running product but the last is moved to about the square root of the whole. A product that only underflows
  // is better left alone: some of its derivatives may still be in range.
  const Variable is_last = iota(x.program(), x.size(-1)) == to_operand(x.size(-1) - 1);
  const Variable vanishes = (total < -kUnitsInRange) & !any(running > kUnitsInRange, {.axis = -1, .keepdims = true});
  const Variable shifts = astype(where(is_last | vanishes, 0, round(total / 2 - running)), DType::kInt64);
  const Variable steps = clip(diff(shifts, {.prepend = 0}), {.min = -kMostUnits, .max = kMostUnits});

  // A whole step may be out of range, but half of one is not.
  std::vector<double> halves;
  for (int step = -kMostUnits; step <= kMostUnits; ++step) halves.push_back(std::ldexp(1.0, step * kUnit / 2));
  const Variable half =
      gathered(ir::weak_constant(x.program(), Array::of(halves), DType::kFloat64), steps + kMostUnits, 0);
  return x * half * half;
}

}  // namespace refluent::inline ops
