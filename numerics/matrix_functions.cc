// Powers, the exponential, the pseudo-inverse and norms.
#include <array>
#include <cmath>

#include "control_flow/control_flow.h"
#include "numerics/building.h"
#include "numerics/linalg.h"
#include "ops/autocast.h"
#include "ops/ops.h"
#include "program/weak_types.h"

namespace refluent::linalg {
namespace {

using numerics::matrices;
using numerics::square_matrices;

/// Whether each singular value counts.
Variable is_significant(const Variable& values, const Variable& a, const std::optional<Operand>& rtol) {
  const Variable greatest = slice(values, -1, {.stop = 1});
  if (!rtol) return values > greatest * epsilon_of(values.dtype()) * to_operand(Size::max(a.size(-2), a.size(-1)));
  return values > greatest * as_column(cast(a.program(), *rtol, values.dtype()));
}

constexpr const char* kTruncated =
    "rtol drops a singular value that is more than rounding, and the derivative holds only if that is zero. Truncate "
    "the factors of svd instead.";

Variable drops_only_rounding(const Variable& a, const Operand& rtol) {
  const Variable values = svdvals(stop_gradient(a));
  return is_significant(values, a, rtol) | (values <= resolution_of(values));
}

/// The greatest along the last axis, or 0 if that is empty.
Variable greatest_magnitude(const Variable& magnitudes) {
  if (magnitudes.shape().back() > 0) return max(magnitudes, {.axis = -1});
  std::vector<PadWidth> widths(magnitudes.rank());
  widths.back().after = 1;
  return maximum(max(pad(magnitudes, widths, {.value = -1}), {.axis = -1}), 0);
}

// Singular values that only rounding tells apart share the gradient equally, as ties do in `max`.
Variable extreme_singular_value(const Variable& a, bool greatest) {
  const Variable values = svdvals(a);
  const Variable extreme = slice(values, -1, greatest ? Slice{.stop = 1} : Slice{.start = -1});
  const Variable ties = abs(values - extreme) <= 2 * resolution_of(values);
  return sum(where(ties, values, 0), {.axis = -1}) / maximum(sum(ties, {.axis = -1}), 1);
}

Variable norm_of(const Variable& a, const std::variant<MatrixNorm, double>& ord) {
  if (const auto* named = std::get_if<MatrixNorm>(&ord)) {
    return *named == MatrixNorm::kNuclear ? sum(svdvals(a), {.axis = -1}) : vector_norm(a, {.axis = {-2, -1}});
  }
  const double number = std::get<double>(ord);
  if (std::abs(number) == 2) return extreme_singular_value(a, number > 0);
  if (std::abs(number) != 1 && !std::isinf(number))
    refuse("ord must be 'fro', 'nuc', or 1, 2 or infinity with any sign");
  const Variable totals = sum(abs(a), {.axis = std::isinf(number) ? -1 : -2});
  return number > 0 ? greatest_magnitude(totals) : min(totals, {.axis = -1});
}

// The rational function of degree 13 over 13 that agrees best with the exponential at 0.
Variable pade_approximant(const Variable& a) {
  constexpr int kDegree = 13;
  std::array<double, kDegree + 1> weights{1};
  for (int i = 1; i <= kDegree; ++i)
    weights.at(i) = weights.at(i - 1) * (kDegree + 1 - i) / ((2 * kDegree) + 1 - i) / i;
  const Variable second = matmul(a, a);
  const Variable fourth = matmul(second, second);
  const Variable sixth = matmul(fourth, second);
  const auto three_terms = [&](int first) {
    const Variable two = (weights.at(first) * second) + (weights.at(first + 2) * fourth);
    return two + (weights.at(first + 4) * sixth);
  };
  const auto every_other_term = [&](int first) {
    const Variable low = three_terms(first + 2);
    return matmul(sixth, three_terms(first + 8)) + where(on_diagonal(a), low + weights.at(first), low);
  };
  const Variable even = every_other_term(0);
  const Variable odd = matmul(a, every_other_term(1));
  return solve(even - odd, even + odd);
}

}  // namespace

// Its derivative exists at equal singular values, where those of the factors do not. It is Golub and Pereyra's.
Variable pinv(const Input& a, const std::optional<Operand>& rtol) {
  const Site site("pinv", a.location);
  const Autocast all_digits(DType::kBFloat16, /*enabled=*/false);
  std::optional<Operand> tolerance = rtol;
  if (rtol && !rtol->number) tolerance = stop_gradient(rtol->variable);
  const auto value = [&](const Variable& x) {
    const auto [u, s, vh] = svd(x, /*full_matrices=*/false);
    return matmul(transposed(vh) * as_row(where(is_significant(s, x, tolerance), 1 / s, 0)), transposed(u));
  };
  const auto gradient = [&](const Variable& x, const Variable& result, const Variable& given) {
    const Variable inverse = tolerance ? check(result, drops_only_rounding(x, *tolerance), kTruncated) : result;
    const Variable back = transposed(inverse);
    const Variable left = matmul(transposed(given), matmul(inverse, back));
    const Variable right = matmul(back, matmul(inverse, transposed(given)));
    const Variable outside_columns = left - matmul(x, matmul(inverse, left));
    const Variable outside_rows = right - matmul(right, matmul(inverse, x));
    return outside_columns + outside_rows - matmul(back, matmul(given, back));
  };
  return numerics::with_gradient("pinv", matrices(to_float(a)), value, gradient);
}

Variable matrix_rank(const Input& a, const std::optional<Operand>& rtol) {
  const Site site("matrix_rank", a.location);
  return sum(is_significant(svdvals(a), a, rtol), {.axis = -1});
}

Variable matrix_power(const Input& a, int64_t exponent) {
  const Site site("matrix_power", a.location);
  Variable factor = exponent < 0 ? inv(a) : square_matrices(a);
  if (exponent == 0) return where(on_diagonal(a), 1, zeros_like(factor));
  Variable power;
  for (uint64_t rest = exponent < 0 ? 0 - static_cast<uint64_t>(exponent) : exponent; rest != 0; rest /= 2) {
    if (rest % 2 == 1) power = power.valid() ? matmul(power, factor) : factor;
    if (rest > 1) factor = matmul(factor, factor);
  }
  return fresh(power, a);
}

// Scaling and squaring, with Higham's bound on the norm at which the approximant is exact in float64.
Variable matrix_exp(const Input& a) {
  const Site site("matrix_exp", a.location);
  constexpr double kGreatestNorm = 5.37;
  // Each halving costs the slow part of a stiff matrix one bit.
  const Variable given = square_matrices(to_float(a));
  const Variable x = ir::in_working_precision(given);
  const Variable norm = expand_dims(norm_of(stop_gradient(x), 1.0), {-2, -1});
  const Variable halvings = where(isfinite(norm), maximum(ceil(log2(norm / kGreatestNorm)), 0), 0);
  const auto goes_on = [&](const Variables& carries) { return any(carries[0] < halvings); };
  const auto square_once = [&, source = Site::current()](const Variables& carries) {
    const Site same(source);
    const Variable& power = carries[1];
    return LoopValues{{carries[0] + 1, where(carries[0] < halvings, matmul(power, power), power)}};
  };
  const Variables start = {ir::scalar(a.program(), 0, DType::kInt64), pade_approximant(x * pow(2, -halvings))};
  return cast(while_loop(a.program(), goes_on, square_once, start).carries[1], given.dtype());
}

Variable matrix_norm(const Input& a, const MatrixNormOptions& options) {
  const Site site("matrix_norm", a.location);
  const Variable norm = norm_of(matrices(to_float(a)), options.ord);
  return options.keepdims ? expand_dims(norm, {-2, -1}) : norm;
}

}  // namespace refluent::linalg
