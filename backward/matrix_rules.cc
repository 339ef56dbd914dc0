#include "backward/matrix_rules.h"

#include <cmath>

#include "base/messages.h"
#include "control_flow/call.h"
#include "ops/matrices.h"
#include "ops/ops.h"

namespace refluent::ir {
namespace {

using enum OpKind;

Variable times(const Variable& a, const Variable& b) { return emit(kMatmul, {a, b}); }

Variable plus(const Variable& a, const Variable& b) { return !a.valid() ? b : !b.valid() ? a : a + b; }

Variable symmetrised(const Variable& a) { return 0.5 * (a + transposed(a)); }

Variable skew(const Variable& a) { return a - transposed(a); }

Variable diagonal_matrix(const Variable& vectors) {
  const Variable positions = iota(vectors.program(), vectors.size(-1));
  return where(as_column(positions) == positions, as_row(vectors), 0);
}

/// l^-T b, for a lower triangle.
Variable left_divided(const Variable& l, const Variable& b, bool unit = false) {
  return emit(kSolveTriangular, {l, b}, {{"transpose", 1}, {"unit", unit ? 1 : 0}});
}

/// b u^-T, for an upper triangle.
Variable right_divided(const Variable& b, const Variable& u) {
  return transposed(emit(kSolveTriangular, {u, transposed(b)}, {{"upper", 1}}));
}

Variable gradient_of(const Vjp& v, size_t result) { return result < v.grads.size() ? v.grads[result] : Variable(); }

bool may_exceed(const Size& a, const Size& b) { return !a.known() || !b.known() || a.known() > b.known(); }

/// The gradient of a complete orthogonal factor with `size` vectors. Those beyond the shorter side are arbitrary.
Variable of_determined_vectors(const Vjp& v, const Variable& gradient, const Size& size, const std::string& remedy) {
  const Size count = shorter_side(v.x);
  if (!gradient.valid() || !v.op.attributes.flag("complete") || !may_exceed(size, count)) return gradient;
  const std::string reason = "the vectors that complete a basis are arbitrary, so they have no derivative. " + remedy;
  if (size.known() && count.known()) throw GradientError(reason, v.op.source);
  const Variable one = scalar(v.x.program(), 1, gradient.dtype());
  return gradient * check(one, to_operand(size) == to_operand(count), reason);
}

/// Places where a derivative may not exist, such as pairs of equal eigenvalues.
struct Degenerate {
  /// `gradient`, but a run fails unless each place is `harmless`. That is a judgement of this one gradient, and says
  /// nothing of its own derivatives or of forward mode, so those fail at any place.
  Variable guard(const Variable& gradient, const Variable& harmless) const {
    const Variable is_regular = !places;
    const Variable is_safe = is_regular | harmless;
    const auto body = [&](const Variables& given) { return Variables{check(given[0], is_safe, reason)}; };
    const auto derivative = [&](const Variables& /*given*/, const Variables& /*results*/, const Variables& gradients) {
      // A check of the gradient itself would be lost when forward mode transposes it.
      return Variables{gradients[0] * check(scalar(gradient.program(), 1, gradient.dtype()), is_regular, reason)};
    };
    return call(gradient.program(), "require_regular", body, {gradient}, {.gradient = derivative})[0];
  }

  Variable places;
  std::string reason;
};

/// The eigenvalues or singular values of a matrix, in pairs.
class Spectrum {
 public:
  Spectrum(const Variable& values, std::string_view name)
      : gaps_(as_row(values) - as_column(values)),
        is_close_(abs(gaps_) <= as_row(resolution_of(values))),
        equal_{is_close_ & !on_diagonal(gaps_),
               fmt::format("two {} are equal, to within rounding, and this derivative cannot be had there. Only the "
                           "gradient of a function that treats both alike, and uses neither's vector, can.",
                           name)} {}

  /// A function of the values is smooth where two cross only if it has one slope for both.
  Variable of_values(const Variable& gradient) const {
    const Variable sizes = as_row(abs(gradient)) + as_column(abs(gradient));
    const Variable tolerance =
        (std::cbrt(epsilon_of(gradient.dtype())) * sizes) + (4 * as_row(resolution_of(gradient)));
    const Variable differs = abs(as_row(gradient) - as_column(gradient)) > tolerance;
    return equal_.guard(gradient, !differs);
  }

  /// For vectors that are columns.
  Variable of_vectors(const Variable& gradient) const {
    if (!gradient.valid()) return gradient;
    const Variable is_unused = is_unused_column(gradient);
    return equal_.guard(gradient, as_row(is_unused) & as_column(is_unused));
  }

  /// Element (i, j) over value j less value i.
  Variable over_gaps(const Variable& x) const { return where(is_close_, 0, x / where(is_close_, 1, gaps_)); }

  static Variable is_unused_column(const Variable& gradient) { return all(gradient == 0, {.axis = -2}); }

 private:
  Variable gaps_, is_close_;
  Degenerate equal_;
};

// What the gradient of one factor of an SVD adds outside the span of its vectors, which are columns.
Variable outside_span(const Variable& vectors, const Variable& gradient, const Variable& values) {
  const Variable is_zero = values <= resolution_of(values);
  const Degenerate zero{is_zero & (to_operand(vectors.size(-2)) > vectors.size(-1).in(values.program())),
                        "a singular value is zero, to within rounding, so its vector has no derivative."};
  const Variable guarded = zero.guard(gradient, Spectrum::is_unused_column(gradient));
  const Variable outside = guarded - times(vectors, times(transposed(vectors), guarded));
  return where(as_row(is_zero), 0, outside / as_row(where(is_zero, 1, values)));
}

}  // namespace

Variables cholesky_rule(const Vjp& v) {
  const Variable& l = v.output;
  const Variable projected = tril(times(transposed(l), tril(v.grad)));
  const Variable halved = where(on_diagonal(l), 0.5 * projected, projected);
  return {symmetrised(left_divided(l, transposed(left_divided(l, halved))))};
}

// A wide matrix is a square one and more columns of u, and a tall one has more rows of l.
Variables lu_rule(const Vjp& v) {
  const Size rows = v.x.size(-2);
  const Size columns = v.x.size(-1);
  const Size side = shorter_side(v.x);
  const auto corner = [&](const Variable& x) { return rows_of(columns_of(x, 0, side), 0, side); };
  const auto right = [&](const Variable& x) { return rows_of(columns_of(x, side, columns), 0, side); };
  const auto below = [&](const Variable& x) { return rows_of(columns_of(x, 0, side), side, rows); };
  const Variable factors = corner(v.output);
  Variable of_l = corner(v.grad);
  Variable of_u = of_l;
  Variable of_right;
  Variable of_below;
  if (may_exceed(columns, side)) {
    of_right = left_divided(factors, right(v.grad), /*unit=*/true);
    of_l = of_l - times(of_right, transposed(right(v.output)));
  }
  if (may_exceed(rows, side)) {
    of_below = right_divided(below(v.grad), factors);
    of_u = of_u - times(transposed(below(v.output)), of_below);
  }
  const Variable l = where(on_diagonal(factors), 1, tril(factors));
  const Variable inner = tril(times(transposed(l), tril(of_l, -1)), -1);
  const Variable outer = triu(times(triu(of_u), transposed(triu(factors))));
  Variable ordered = right_divided(left_divided(factors, inner + outer, /*unit=*/true), factors);
  if (of_right.valid()) ordered = concat({ordered, of_right}, -1);
  if (of_below.valid()) {
    std::vector<PadWidth> widths(v.x.rank());
    widths.back().after = columns - side;
    ordered = concat({ordered, pad(of_below, widths)}, -2);
  }
  const int axis = v.x.rank() - 2;
  return {emit(v.x.program(), kScatterAdd, {ordered, v.result(1)}, {{"axis", axis}, {"batch", axis}}, {rows})};
}

Variables qr_rule(const Vjp& v) {
  const Size columns = v.x.size(-1);
  const Size side = shorter_side(v.x);
  const bool is_thin = !v.op.attributes.flag("complete");
  const Variables factors = is_thin ? Variables{v.result(0), v.result(1)} : emit_all(kQr, {v.x}, {});
  const Variable& q = factors[0];
  const Variable r = columns_of(factors[1], 0, side);
  Variable of_q = of_determined_vectors(v, v.grads[0], v.x.size(-2), "Use mode='reduced'.");
  const Variable of_r = v.grads[1].valid() ? triu(rows_of(v.grads[1], 0, side)) : zeros_like(factors[1]);
  Variable of_right;
  if (may_exceed(columns, side)) {
    const Variable beyond = columns_of(of_r, side, columns);
    of_right = times(q, beyond);
    of_q = plus(of_q, times(columns_of(v.x, side, columns), transposed(beyond)));
  }
  Variable m = times(r, transposed(columns_of(of_r, 0, side)));
  if (of_q.valid()) m = m - times(transposed(of_q), q);
  const Variable of_left = right_divided(plus(of_q, times(q, tril(m) + transposed(tril(m, -1)))), r);
  return {of_right.valid() ? concat({of_left, of_right}, -1) : of_left};
}

Variables eigh_rule(const Vjp& v) {
  const Variable vectors = v.op.outputs.size() > 1 ? v.result(1) : emit_all(kEigh, {v.x}, {})[1];
  const Spectrum spectrum(v.output, "eigenvalues");
  Variable left = v.grad.valid() ? vectors * as_row(spectrum.of_values(v.grad)) : Variable();
  if (const Variable of_vectors = spectrum.of_vectors(gradient_of(v, 1)); of_vectors.valid()) {
    left = plus(left, times(vectors, spectrum.over_gaps(times(transposed(vectors), of_vectors))));
  }
  return {symmetrised(times(left, transposed(vectors)))};
}

Variables svd_rule(const Vjp& v) {
  const bool is_thin = v.op.outputs.size() > 1 && !v.op.attributes.flag("complete");
  const Variables factors = is_thin ? Variables{v.output, v.result(1), v.result(2)} : emit_all(kSvd, {v.x}, {});
  const Variable& values = factors[0];
  const Variable& u = factors[1];
  const Variable& vh = factors[2];
  const Spectrum spectrum(values, "singular values");
  const std::string remedy = "Pass full_matrices=False.";
  const Variable of_u = spectrum.of_vectors(of_determined_vectors(v, gradient_of(v, 1), v.x.size(-2), remedy));
  const Variable of_vh = of_determined_vectors(v, gradient_of(v, 2), v.x.size(-1), remedy);
  const Variable of_v = spectrum.of_vectors(of_vh.valid() ? transposed(of_vh) : of_vh);
  if (!of_u.valid() && !of_v.valid()) return {times(u * as_row(spectrum.of_values(v.grad)), vh)};

  const Variable turn_u = of_u.valid() ? skew(times(transposed(u), of_u)) : Variable();
  const Variable turn_v = of_v.valid() ? skew(times(vh, of_v)) : Variable();
  const Variable totals = as_row(values) + as_column(values);
  const Variable apart = plus(turn_u, turn_v.valid() ? -turn_v : turn_v) / where(totals == 0, 1, totals);
  Variable inner = 0.5 * (spectrum.over_gaps(plus(turn_u, turn_v)) + apart);
  if (v.grad.valid()) inner = inner + diagonal_matrix(spectrum.of_values(v.grad));
  Variable left = times(u, inner);
  if (of_u.valid() && may_exceed(v.x.size(-2), values.size(-1))) left = left + outside_span(u, of_u, values);
  const Variable gradient = times(left, vh);
  if (!of_v.valid() || !may_exceed(v.x.size(-1), values.size(-1))) return {gradient};
  return {gradient + times(u, transposed(outside_span(transposed(vh), of_v, values)))};
}

Variables solve_rule(const Vjp& v) {
  const Attributes& given = v.op.attributes;
  Attributes opposite = given;
  opposite.set("transpose", given.flag("transpose") ? 0 : 1);
  Variables operands;
  for (size_t i = 0; i + 1 < v.op.inputs.size(); ++i) operands.push_back(v.input(i));
  operands.push_back(v.grad);
  Variables gradients(operands.size());
  const Variable& of_b = gradients.back() = emit(v.op.kind, operands, std::move(opposite));
  if (!v.wants(0)) return gradients;
  gradients[0] = given.flag("transpose") ? times(v.output, transposed(-of_b)) : times(-of_b, transposed(v.output));
  if (v.op.kind == kSolve) return gradients;
  const int skipped = given.flag("unit") ? 1 : 0;
  gradients[0] = given.flag("upper") ? triu(gradients[0], skipped) : tril(gradients[0], -skipped);
  return gradients;
}

}  // namespace refluent::ir
