// The special functions that C's library lacks. GPU kernels compile this same source, so it uses nothing of `std`.
#pragma once

#include <math.h>  // NOLINT(modernize-deprecated-headers): a GPU has only the global names.

namespace refluent::ir {

inline constexpr double kPi = 3.14159265358979323846;          // NOLINT(modernize-use-std-numbers)
inline constexpr double kHalfRootPi = 0.88622692545275801365;  // The inverse of erf's slope at 0.
/// Beyond this order, the factorial in polygamma overflows.
inline constexpr int kHighestPolygamma = 170;

/// The end of Euler and Maclaurin's formula for the sum of (x + i)^-s over i, divided by x^-s.
inline double bernoulli_terms(double s, double x) {
  // B(2k) / (2k)!
  constexpr double kWeights[] = {
      1.0 / 12,       -1.0 / 720,     1.0 / 30240,  // NOLINT(*-c-arrays)
      -1.0 / 1209600, 1.0 / 47900160, -691 / 1307674368e3, 1 / 74724249600.0, -3617 / 1067062284288e4};
  double total = 0;
  double term = s / x;
  for (const double weight : kWeights) {
    total += weight * term;
    term *= (s + 1) * (s + 2) / x / x;
    s += 2;
  }
  return 0.5 + total;
}

/// For x > 0, the sum of (x + i)^-(order + 1) over i = 0, 1 and so on. For order 0, where that diverges, -digamma(x).
inline double sum_of_inverse_powers(double order, double x) {
  const auto power = [order](double base) { return order == 0 ? 1 / base : ::pow(base, -order - 1); };
  double total = 0;
  while (x < 12 + (2 * order)) total += power(x++);
  const double integral = order == 0 ? -::log(x) : ::pow(x, -order) / order;
  return total + (integral + (power(x) * bernoulli_terms(order + 1, x)));
}

/// The derivative of gammaln of order `order + 1`. At the poles it is as SciPy has it.
inline double polygamma(double order, double x) {
  const double infinity = -::log(0.0);
  const bool has_order = order >= 0 && order <= kHighestPolygamma && order == ::floor(order);
  if (!has_order || x != x || x == -infinity) return infinity * 0;
  const double sign = ::fmod(order, 2.0) == 0 ? -1 : 1;
  if (x <= 0 && x == ::floor(x)) return order > 0 ? sign * infinity : x == 0 ? -1 / x : infinity * 0;
  double factor = sign;
  for (int i = 2; i <= order; ++i) factor *= i;
  if (x > 0) return factor * sum_of_inverse_powers(order, x);

  // The terms on both sides of zero, less those beyond x. The distance to the nearest pole is exact.
  const double offset = x - ::rint(x);
  const double beyond = sum_of_inverse_powers(order, 1 - x);
  if (order == 0) return -beyond - (kPi / ::tan(kPi * offset));
  const double above = sum_of_inverse_powers(order, offset > 0 ? offset : 1 + offset);
  const double below = sum_of_inverse_powers(order, offset > 0 ? 1 - offset : -offset);
  return factor * ((above + (sign * below)) - (sign * beyond));
}

/// From a start that is within a hundredth, each of Newton's steps doubles the digits.
inline constexpr int kNewtonSteps = 4;

/// erfinv(x), for |x| <= 1/2.
inline double central_erfinv(double x) {
  double y = kHalfRootPi * x * (1 + (kPi * x * x / 12));
  for (int step = 0; step < kNewtonSteps; ++step) y -= (::erf(y) - x) * kHalfRootPi * ::exp(y * y);
  return y;
}

/// erfcinv(p), for p <= 1/2. It solves for the logarithm, which is nearly a parabola.
inline double tail_erfcinv(double p) {
  if (p == 0) return -::log(p);
  // Winitzki's approximation.
  const double logarithm = ::log(p * (2 - p));
  const double middle = (2 / (kPi * 0.147)) + (logarithm / 2);
  double y = ::sqrt(::sqrt((middle * middle) - (logarithm / 0.147)) - middle);
  for (int step = 0; step < kNewtonSteps; ++step) {
    // erfc(y) exp(y^2), by its asymptotic series where erfc underflows.
    const double r = 0.5 / (y * y);
    const double series = 1 - (r * (1 - (3 * r * (1 - (5 * r * (1 - (7 * r)))))));
    const double scaled = y < 26 ? ::erfc(y) * ::exp(y * y) : series / (2 * kHalfRootPi * y);
    y += (::log(scaled) - (y * y) - ::log(p)) * scaled * kHalfRootPi;
  }
  return y;
}

inline double inverse_erf(double x) {
  return ::fabs(x) <= 0.5 ? central_erfinv(x) : ::copysign(tail_erfcinv(1 - ::fabs(x)), x);
}

inline double inverse_erfc(double p) {
  if (p > 1.5) return -tail_erfcinv(2 - p);
  return p < 0.5 ? tail_erfcinv(p) : central_erfinv(1 - p);
}

}  // namespace refluent::ir
