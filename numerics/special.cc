#include "numerics/special.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/messages.h"
#include "base/special_functions.h"
#include "control_flow/call.h"
#include "ops/ops.h"
#include "ops/support.h"
#include "program/weak_types.h"

namespace refluent::special {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLogRootTwoPi = 0.91893853320467274178;

/// A formula's steps may cancel or leave the range of float32, so they are in float64.
template <typename Formula>
Variable in_float64(const Variable& x, const Formula& formula) {
  const Variable given = to_float(x);
  return cast(formula(ir::in_working_precision(given)), given.dtype());
}

std::pair<Variable, Variable> as_floats(const Operand& a, const Operand& b) {
  const Program program = program_of({a, b});
  const Promotion type = float_promotion(program, {a, b});
  return {cast(program, a, type), cast(program, b, type)};
}

/// 1 + ratio(1) x (1 + ratio(2) x (1 + ...)), up to the power `terms`.
template <typename Ratio>
Variable series(const Variable& x, int terms, const Ratio& ratio) {
  Variable total = 1 + (ratio(terms) * x);
  for (int power = terms - 1; power > 0; --power) total = 1 + (ratio(power) * x * total);
  return total;
}

// x log(shift + y). Where x is 0 the value is flat in y, but its slope by x is still the logarithm.
Variable weighted_logarithm(const std::string& name, const Operand& x, const Operand& y, int shift) {
  const auto logarithm = [shift](const Variable& given) { return shift == 0 ? log(given) : log1p(given); };
  const auto value = [&](const Variables& given) {
    return Variables{where((given[0] == 0) & !isnan(given[1]), 0, given[0] * logarithm(given[1]))};
  };
  const auto slopes = [&](const Variables& given, const Variables& /*results*/, const Variables& gradients) {
    // Dividing 0 by the least normal number keeps the slope 0, and its own slope by x huge.
    const double least =
        given[1].dtype() == DType::kFloat32 ? std::numeric_limits<float>::min() : std::numeric_limits<double>::min();
    const Variable divisor = where((given[0] == 0) & (given[1] == -shift), least, given[1] + shift);
    return Variables{gradients[0] * logarithm(given[1]), gradients[0] * (given[0] / divisor)};
  };
  const auto [weight, argument] = as_floats(x, y);
  return ir::call(weight.program(), name, value, broadcast_arrays({weight, argument}), {.gradient = slopes})[0];
}

/// gammaln(x), less Stirling's formula, for x of at least 10.
Variable stirling_remainder(const Variable& x) {
  constexpr std::array kWeights = {1.0 / 12,   -1.0 / 360,      1.0 / 1260, -1.0 / 1680,
                                   1.0 / 1188, -691.0 / 360360, 1.0 / 156};
  const Variable inverse = 1 / x;
  const auto ratio = [&](int power) { return kWeights.at(power) / kWeights.at(power - 1); };
  return kWeights[0] * inverse * series(square(inverse), kWeights.size() - 1, ratio);
}

// The power series has positive terms, and by the time that it is too long the asymptotic one is exact.
Variable scaled_bessel(int order, const Variable& x) {
  constexpr double kFar = 19;
  constexpr int kNearTerms = 34;
  constexpr int kFarTerms = 28;
  const Variable size = abs(x);
  const Variable is_far = size > kFar;
  const Variable small = where(is_far, 0, x);
  const Variable powers = series(square(small), kNearTerms, [&](int k) { return 0.25 / (k * (k + order)); });
  const Variable near = exp(-abs(small)) * powers;
  const Variable large = where(is_far, size, kFar);
  const auto ratio = [&](int k) { return ((((2.0 * k) - 1) * ((2 * k) - 1)) - (4 * order)) / (8 * k); };
  const Variable far = series(1 / large, kFarTerms, ratio) / std::sqrt(2 * std::numbers::pi) / sqrt(large);
  return order == 0 ? where(is_far, far, near) : where(is_far, where(x < 0, -far, far), 0.5 * small * near);
}

}  // namespace

#define REFLUENT_DEFINE(kind, name, description) \
  Variable name(const Input& x) {                \
    const Site site(#name, x.location);          \
    return emit(OpKind::kind, {to_float(x)});    \
  }
REFLUENT_SPECIAL_FUNCTIONS(REFLUENT_DEFINE)
#undef REFLUENT_DEFINE

Variable digamma(const Input& x) {
  const Site site("digamma", x.location);
  return polygamma(0, x);
}

Variable polygamma(int order, const Input& x) {
  const Site site("polygamma", x.location);
  if (order < 0 || order > ir::kHighestPolygamma) {
    refuse(fmt::format("the order must be from 0 to {}, not {}", ir::kHighestPolygamma, order));
  }
  const auto [n, given] = as_floats(order, x);
  return emit(OpKind::kPolygamma, {n, given});
}

Variable polygamma(const Input& orders, const Input& x) {
  const Site site("polygamma", x.location);
  const auto [n, given] = as_floats(orders, x);
  return emit(OpKind::kPolygamma, {n, given});
}

Variable betaln(const Operand& a, const Operand& b) {
  const Site site("betaln", a.location);
  constexpr double kLarge = 10;
  const auto [first, second] = as_floats(a, b);
  const Variable x = ir::in_working_precision(first);
  const Variable y = ir::in_working_precision(second);
  // `where`, unlike `minimum`, keeps the second derivatives of a tie.
  const Variable small = where(x < y, x, y);
  const Variable large = where(x < y, y, x);
  const Variable total = x + y;
  // The logarithms of two large gammas would cancel.
  const Variable remainders = stirling_remainder(large) - stirling_remainder(total);
  const Variable asymptotic = remainders + (small * (1 - log(total))) - ((large - 0.5) * log1p(small / large));
  const Variable is_large = (large >= kLarge) & (total >= kLarge);
  const Variable usual = gammaln(small) + where(is_large, asymptotic, gammaln(large) - gammaln(total));
  return cast(where(small == 0, kInfinity, where((large == kInfinity) & (small > 0), -kInfinity, usual)),
              first.dtype());
}

Variable ndtr(const Input& x) {
  const Site site("ndtr", x.location);
  return in_float64(x, [](const Variable& z) { return 0.5 * erfc(z * (-std::numbers::sqrt2 / 2)); });
}

Variable log_ndtr(const Input& x) {
  const Site site("log_ndtr", x.location);
  return in_float64(x, [](const Variable& z) {
    constexpr double kFar = -12;
    constexpr int kTerms = 20;
    const Variable is_far = z < kFar;
    const Variable low = where(is_far, z, kFar);
    const Variable correction = series(square(1 / low), kTerms, [](int k) { return 1 - (2.0 * k); });
    const Variable far = log(correction / -low) - kLogRootTwoPi - (0.5 * low * low);
    const Variable tail = ndtr(where(z > 0, -z, where(is_far, 0, z)));
    return where(is_far, far, where(z > 0, log1p(-tail), log(tail)));
  });
}

Variable ndtri(const Input& p) {
  const Site site("ndtri", p.location);
  return 0 - (std::numbers::sqrt2 * erfcinv(2 * to_float(p)));
}

Variable logit(const Input& p) {
  const Site site("logit", p.location);
  const Variable x = to_float(p);
  // Near a half the two logarithms cancel, and 2x - 1 is exact.
  return where(abs(x - 0.5) < 0.25, 2 * atanh((2 * x) - 1), log(x) - log1p(-x));
}

Variable xlogy(const Operand& x, const Operand& y) {
  const Site site("xlogy", x.location);
  return weighted_logarithm("xlogy", x, y, 0);
}

Variable xlog1py(const Operand& x, const Operand& y) {
  const Site site("xlog1py", x.location);
  return weighted_logarithm("xlog1py", x, y, 1);
}

Variable logsumexp(const Input& x, const ReduceOptions& options) {
  const Site site("logsumexp", x.location);
  const Variable values = to_float(x);
  const std::vector<int64_t> axes = options.axis.resolve(x.rank());
  // An empty axis has no maximum, so one that may be empty gets an element that never wins.
  std::vector<PadWidth> widths(x.rank());
  for (const int64_t axis : axes) widths[axis].after = x.shape()[axis] <= 0 ? 1 : 0;
  const Variable fixed = stop_gradient(values);
  const Variable peak = max(axes.empty() ? fixed : pad(fixed, widths, {.value = -kInfinity}), {axes, true});
  // The terms at the peak are near 1, and adding the others to those would round them away.
  const Variable at_peak = values == peak;
  const Variable shifted = where(at_peak & isinf(peak), 0, values - peak);
  const Variable others = sum(where(at_peak, expm1(shifted), exp(shifted)), {axes, true});
  const Variable ties = maximum(sum(at_peak, {axes, true}), 1);
  // Infinite terms share the gradient, as they do in `max`.
  const Variable infinite = sum(where(at_peak, values, 0), {axes, true}) / ties;
  const Variable result = where(peak == kInfinity, infinite, peak + log1p(others + (ties - 1)));
  return options.keepdims ? result : squeeze(result, axes);
}

Variable i0e(const Input& x) {
  const Site site("i0e", x.location);
  return in_float64(x, [](const Variable& wide) { return scaled_bessel(0, wide); });
}

Variable i1e(const Input& x) {
  const Site site("i1e", x.location);
  return in_float64(x, [](const Variable& wide) { return scaled_bessel(1, wide); });
}

}  // namespace refluent::special
