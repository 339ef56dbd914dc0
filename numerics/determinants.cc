#include <algorithm>
#include <cmath>
#include <numbers>

#include "control_flow/call.h"
#include "control_flow/either.h"
#include "numerics/building.h"
#include "numerics/linalg.h"
#include "ops/ops.h"

namespace refluent::linalg {
namespace {

using numerics::square_matrices;
using numerics::with_gradient;

Variable as_matrices(const Variable& scalars) { return expand_dims(scalars, {-2, -1}); }

Variable product_of_pivots(const Variable& a) {
  const Variables factors = ir::emit_all(OpKind::kLu, {a}, {});
  return prod(diagonal(factors[0]), {.axis = -1}) * factors[2];
}

// The derivatives of the factors would cancel far more than those of the inverse do.
Variable cofactors_of_regular(const Variable& a) {
  const auto slope = [](const Variable& x, const Variable& value, const Variable& gradient) {
    return as_matrices(gradient * value) * transposed(inv(x));
  };
  return as_matrices(with_gradient("regular_det", a, product_of_pivots, slope)) * transposed(inv(a));
}

// The pivot at this place from the smallest, or the next that is more than rounding.
Variable level_at(const Variable& pivots, int least_place) {
  const Size side = pivots.size(-1);
  const Variable is_rounding =
      pivots < 16 * epsilon_of(pivots.dtype()) * astype(side.in(pivots.program()), pivots.dtype());
  const Variable place = maximum(sum(is_rounding, {.axis = -1, .keepdims = true}), least_place);
  std::vector<PadWidth> widths(pivots.rank());
  widths.back().after = least_place + 1;
  return take_along_axis(pad(sort(pivots), widths, {.value = 1}), place);
}

// Along a line a + t d, where d has rank r, the cofactors are a polynomial of degree r in t. So they can be
// interpolated, with all their derivatives, from matrices that are further from singular. Here d lifts a few of the
// smallest pivots to the level of the next, if they are far below it. The rows and columns must be balanced.
Variable interpolated_cofactors(const Variable& a, int lifted, bool only_if_singular) {
  const Program program = a.program();
  const Variable fixed = stop_gradient(a);
  const Variables factors = ir::emit_all(OpKind::kLu, {fixed}, {});
  const Variable pivots = abs(diagonal(factors[0]));
  const Variable level = level_at(pivots, lifted);
  // A third derivative divides by the cube of a pivot that is left, and so keeps over half of its digits.
  Variable is_tiny = pivots < level * std::pow(epsilon_of(a.dtype()), 0.15);
  if (only_if_singular) is_tiny = is_tiny & any(pivots == 0, {.axis = -1, .keepdims = true});

  const auto interpolated = [&] {
    const int axis = a.rank() - 2;
    const Variable lower = where(on_diagonal(a), 1, tril(factors[0])) * as_row(where(is_tiny, level, 0));
    const Variable direction =
        emit(program, OpKind::kScatterAdd, {lower, factors[1]}, {{"axis", axis}, {"batch", axis}}, {a.size(-1)});
    // Chebyshev's nodes, in pairs on either side of 0.
    const Variable count = (2 * floor_divide(max(sum(is_tiny, {.axis = -1})), 2)) + 2;
    const auto goes_on = [&](const Variables& carries) { return carries[0] < count; };
    const auto add_node = [&, source = Site::current()](const Variables& carries) {
      const Site same(source);
      const Variable& node = carries[0];
      const Variable pair = floor_divide(node, 2);
      const Variable angle = std::numbers::pi * (astype(pair, a.dtype()) + 0.5) / count;
      const Variable weight = where(pair % 2 == 0, tan(angle), -tan(angle));
      const Variable term =
          weight * cofactors_of_regular(a + (where(node % 2 == 0, cos(angle), -cos(angle)) * direction));
      return LoopValues{{node + 1, carries[1] + term, carries[2] + weight}};
    };
    const Variables start = {ir::scalar(program, 0, DType::kInt64), zeros_like(a), ir::scalar(program, 0, a.dtype())};
    const Variables totals = while_loop(program, goes_on, add_node, start).carries;
    return totals[1] / totals[2];
  };
  return reshaped(either(any(is_tiny), interpolated, [&] { return cofactors_of_regular(a); }), a.sizes());
}

// Each is a signed sum of products, which divides by nothing. There are (n - 1)! of them.
Variable expanded_cofactors(const Variable& a, int64_t side) {
  std::vector<Integers> factors(side - 1);
  std::vector<double> signs;
  for (int64_t entry = 0; entry < side * side; ++entry) {
    const Integers rows = other_axes({entry / side}, static_cast<int>(side));
    Integers columns = other_axes({entry % side}, static_cast<int>(side));
    do {  // NOLINT(*-avoid-do-while): it is how permutations are listed.
      int64_t swaps = (entry / side) + (entry % side);
      for (size_t i = 0; i < rows.size(); ++i) {
        factors[i].push_back((rows[i] * side) + columns[i]);
        for (size_t later = i + 1; later < rows.size(); ++later) swaps += columns[later] < columns[i] ? 1 : 0;
      }
      signs.push_back(swaps % 2 == 0 ? 1 : -1);
    } while (std::ranges::next_permutation(columns).found);
  }
  const Shape shape = {side, side, std::ssize(signs) / side / side};
  const Variable elements = merged(a, a.rank() - 2, a.rank());
  Variable products = a.program().constant(Array::of(signs, shape).astype(DType::kInt32));
  for (const Integers& places : factors) {
    products = products * gathered(elements, a.program().constant(Array::of(places, shape)), a.rank() - 2);
  }
  return sum(products, {.axis = -1});
}

// The powers of two nearest to the sizes of the rows or the columns. One of zeros has the mean of the others'.
Variable exponents_along(const Variable& a, int axis) {
  const Variable exponents = round(log2(sum(abs(stop_gradient(a)), {.axis = axis, .keepdims = true})));
  const Variable counts = isfinite(exponents);
  const Variable total = sum(where(counts, exponents, 0), {{-2, -1}, true});
  return where(counts, exponents, round(total / maximum(sum(counts, {{-2, -1}, true}), 1)));
}

// In two steps, so that the power need not be in range if the product is.
Variable times_power_of_two(const Variable& x, const Variable& exponents) {
  const Variable half = floor(exponents / 2);
  const Variable partly = x * pow(2, half);
  return partly * pow(2, exponents - half);
}

// The cofactors are as large as the product of all pivots but the smallest, and each derivative leaves one more out. So
// the derivatives need more of them lifted than the values could bear.
Variable cofactors(const Variable& a) {
  const auto first = [](const Variables& both) { return Variables{both[0]}; };
  const auto to_second = [](const Variables& both, const Variables& /*results*/, const Variables& gradients) {
    return Variables{zeros_like(both[0]), gradients[0]};
  };
  const int64_t side = a.shape().back();
  if (side == 2 || side == 3) return expanded_cofactors(a, side);
  const Variable row_exponents = exponents_along(a, -1);
  const Variable rows_balanced = times_power_of_two(a, -row_exponents);
  const Variable column_exponents = exponents_along(rows_balanced, -2);
  const Variable balanced = times_power_of_two(rows_balanced, -column_exponents);
  const Variables both = {interpolated_cofactors(stop_gradient(balanced), 1, /*only_if_singular=*/true),
                          side == 4 ? expanded_cofactors(balanced, side) : interpolated_cofactors(balanced, 3, false)};
  const auto of_others = [](const Variable& exponents) { return sum(exponents, {{-2, -1}, true}) - exponents; };
  return times_power_of_two(ir::call(a.program(), "cofactors", first, both, {.gradient = to_second})[0],
                            of_others(row_exponents) + of_others(column_exponents));
}

}  // namespace

Variable det(const Input& a) {
  const Site site("det", a.location);
  return with_gradient("det", square_matrices(to_float(a)), product_of_pivots,
                       [](const Variable& x, const Variable& /*value*/, const Variable& gradient) {
                         return as_matrices(gradient) * cofactors(x);
                       });
}

Slogdet slogdet(const Input& a) {
  const Site site("slogdet", a.location);
  const Variable x = square_matrices(to_float(a));
  const auto logarithm = [](const Variable& given) {
    return sum(log(abs(diagonal(emit(OpKind::kLu, {given})))), {.axis = -1});
  };
  const auto slope = [](const Variable& given, const Variable& /*value*/, const Variable& gradient) {
    return as_matrices(gradient) * transposed(inv(given));
  };
  const Variables factors = ir::emit_all(OpKind::kLu, {x}, {});
  const Variable signs = prod(sign(diagonal(factors[0])), {.axis = -1}) * factors[2];
  return {where(signs == 0, 0, signs), with_gradient("logabsdet", x, logarithm, slope)};
}

}  // namespace refluent::linalg
