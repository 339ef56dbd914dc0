#include "numerics/building.h"
#include "numerics/linalg.h"
#include "ops/ops.h"

namespace refluent::linalg {
namespace {

using numerics::square_matrices;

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
  const Variable x = square_matrices(to_float(a));
  return by_lu(x, broadcast_to(cast(x.program(), on_diagonal(x), promotion(x.program(), {x})), x.sizes()));
}

}  // namespace refluent::linalg
