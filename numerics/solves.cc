// Solves, inverses and determinants.
#include <cmath>
#include <numbers>

#include "control_flow/control_flow.h"
#include "control_flow/either.h"
#include "numerics/building.h"
#include "numerics/linalg.h"
#include "ops/ops.h"

namespace refluent::linalg {
namespace {

using numerics::square_matrices;
using numerics::with_gradient;

/// Gives `solver` the matrices and the right-hand sides as floats of one type, in stacks of one shape.
Variable solve_with(const Variable& matrix, const Variable& sides,
                    const std::function<Variable(const Variable&, const Variable&)>& solver) {
  if (sides.rank() == 0) refuse("the right-hand side must be a vector or a matrix, not " + type_text(sides));
  const Program program = matrix.program();
  const Promotion type = float_promotion(program, {matrix, sides});
  Variable a = square_matrices(cast(program, matrix, type));
  const Variable given = cast(program, sides, type);
  const Variable b = given.rank() == 1 ? as_column(given) : given;
  a = require_equal(a, a.size(-1), b.size(-2),
                    "the matrix " + to_string(a.shape()) + " does not fit the right-hand side " +
                        to_string(sides.shape()) + ". A stack of vectors needs a last axis of size 1");
  Variable x;
  if (a.rank() == 2) {
    // One factorisation serves the whole stack.
    const Variable columns = moved(b, b.rank() - 2, 0);
    x = solver(a, merged(columns, 1, b.rank()));
    if (b.rank() > 2) x = moved(reshaped(x, columns.sizes()), 0, b.rank() - 2);
  } else {
    const int axes = std::max(a.rank(), b.rank()) - 2;
    Sizes stack;
    for (int axis = -axes - 2; axis < -2; ++axis) {
      const auto size_in = [&](const Variable& array) { return -axis > array.rank() ? Size(1) : array.size(axis); };
      stack.push_back(broadcast_size(size_in(a), size_in(b)));
    }
    const auto stacked = [&](const Variable& array) {
      return broadcast_to(array, joined(stack, {array.size(-2), array.size(-1)}));
    };
    x = solver(stacked(a), stacked(b));
  }
  return given.rank() == 1 ? squeeze(x, -1) : x;
}

Variable by_lu(const Variable& a, const Variable& b) {
  const Variables factors = ir::emit_all(OpKind::kLu, {a}, {});
  return emit(OpKind::kSolve, {a, factors[0], factors[1], b});
}

Variable inverse_of(const Variable& a) {
  return by_lu(a, broadcast_to(cast(a.program(), on_diagonal(a), promotion(a.program(), {a})), a.sizes()));
}

Variable as_matrices(const Variable& scalars) { return expand_dims(scalars, {-2, -1}); }

Variable product_of_pivots(const Variable& a) {
  const Variables factors = ir::emit_all(OpKind::kLu, {a}, {});
  return prod(diagonal(factors[0]), {.axis = -1}) * factors[2];
}

Variable cofactors_of_regular(const Variable& a) {
  return as_matrices(product_of_pivots(a)) * transposed(inverse_of(a));
}

// Each derivative of those divides once more by the smallest pivot, though the third is as large as the product of all
// but the three smallest. So this is the level below which a pivot costs digits: the third smallest, or the next that
// is more than rounding.
Variable safe_level(const Variable& ratios) {
  const Size side = ratios.size(-1);
  const Variable is_rounding = ratios < 16 * epsilon_of(ratios.dtype()) * astype(side.in(ratios.program()), ratios.dtype());
  const Variable place = maximum(sum(is_rounding, {.axis = -1, .keepdims = true}), 2);
  std::vector<PadWidth> widths(ratios.rank());
  widths.back().after = 3;
  return take_along_axis(pad(sort(ratios), widths, {.value = 1}), place);
}

// Along a line a + t d, where d has rank r, the cofactors are a polynomial of degree r in t. So they can be
// interpolated, with all their derivatives, from matrices that are further from singular. Here d lifts the tiny pivots.
Variable cofactors(const Variable& a) {
  const Program program = a.program();
  const Variable fixed = stop_gradient(a);
  const Variables factors = ir::emit_all(OpKind::kLu, {fixed}, {});
  const Variable column_sizes = sum(abs(fixed), {.axis = -2});
  const Variable usual_size = mean(column_sizes, {.axis = -1, .keepdims = true});
  const Variable sizes = where(column_sizes > 0, column_sizes, where(usual_size > 0, usual_size, 1));
  const Variable ratios = abs(diagonal(factors[0])) / sizes;
  const Variable level = safe_level(ratios);
  const Variable is_tiny = ratios < level * std::pow(epsilon_of(a.dtype()), 0.2);

  const auto interpolated = [&] {
    const int axis = a.rank() - 2;
    const Variable lower = where(on_diagonal(a), 1, tril(factors[0])) * as_row(where(is_tiny, level * sizes, 0));
    const Variable direction =
        emit(program, OpKind::kScatterAdd, {lower, factors[1]}, {{"axis", axis}, {"batch", axis}}, {a.size(-1)});
    // Chebyshev's nodes, of which an even number leave 0 out.
    const Variable count = (2 * floor_divide(max(sum(is_tiny, {.axis = -1})), 2)) + 2;
    const auto goes_on = [&](const Variables& carries) { return carries[0] < count; };
    const auto add_node = [&, source = Site::current()](const Variables& carries) {
      const Site same(source);
      const Variable& node = carries[0];
      const Variable angle = std::numbers::pi * (astype(node, a.dtype()) + 0.5) / count;
      const Variable weight = where(node % 2 == 0, tan(angle), -tan(angle));
      const Variable term = weight * cofactors_of_regular(a + (cos(angle) * direction));
      return LoopValues{{node + 1, carries[1] + term, carries[2] + weight}};
    };
    const Variables start = {ir::scalar(program, 0, DType::kInt64), zeros_like(a), ir::scalar(program, 0, a.dtype())};
    const Variables totals = while_loop(program, goes_on, add_node, start).carries;
    return totals[1] / totals[2];
  };
  return reshaped(either(any(is_tiny), interpolated, [&] { return cofactors_of_regular(a); }), a.sizes());
}

}  // namespace

Variable solve(const Input& a, const Input& b) {
  const Site site("solve", a.location);
  return solve_with(a, b, by_lu);
}

Variable solve_triangular(const Input& a, const Input& b, const TriangularOptions& options) {
  const Site site("solve_triangular", a.location);
  const ir::Attributes attributes = {{"upper", int64_t{options.upper}},
                                     {"transpose", int64_t{options.transpose}},
                                     {"unit", int64_t{options.unit_diagonal}}};
  return solve_with(a, b, [&](const Variable& triangles, const Variable& sides) {
    return emit(OpKind::kSolveTriangular, {triangles, sides}, attributes);
  });
}

Variable inv(const Input& a) {
  const Site site("inv", a.location);
  return inverse_of(square_matrices(to_float(a)));
}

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
    return as_matrices(gradient) * transposed(inverse_of(given));
  };
  const Variables factors = ir::emit_all(OpKind::kLu, {x}, {});
  const Variable signs = prod(sign(diagonal(factors[0])), {.axis = -1}) * factors[2];
  return {where(signs == 0, 0, signs), with_gradient("logabsdet", x, logarithm, slope)};
}

}  // namespace refluent::linalg
