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

// The lower limit leaves room for differences, which may be 2^-53 of the values.
Variable factor_for(const Variable& magnitude, double down, double up) {
  const Variable one = ir::scalar(magnitude.program(), 1, DType::kFloat64);
  return where(magnitude > 0x1p480, down, where(magnitude < 0x1p-400, up, one));
}

}  // namespace

SquaresScale::SquaresScale(const Variable& x, const Axes& axes, double down, double up) {
  if (x.dtype() == DType::kFloat64) factor_ = factor_for(total_magnitude(x, axes, true), down, up);
}

SquaresScale::SquaresScale(const Variables& values) {
  if (result_type({values.begin(), values.end()}) != DType::kFloat64) return;
  Variable total;
  for (const Variable& value : values) {
    const Variable magnitude = total_magnitude(widened(value), {}, false);
    total = total.valid() ? total + magnitude : magnitude;
  }
  factor_ = factor_for(total, kDown, kUp);
}

Variable SquaresScale::applied(const Variable& x) const { return factor_.valid() ? widened(x) * factor_ : widened(x); }

Variable SquaresScale::removed(const Variable& result) const { return factor_.valid() ? result / factor_ : result; }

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
  const Variable half = gathered(x.program().constant(Array::of(halves)), steps + kMostUnits, 0);
  return x * half * half;
}

}  // namespace refluent::inline ops
