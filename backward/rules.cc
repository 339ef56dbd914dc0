#include "backward/rules.h"

#include <limits>
#include <map>
#include <numbers>

#include "backward/matrix_rules.h"
#include "control_flow/control_flow.h"
#include "ops/ops.h"
#include "ops/support.h"

namespace refluent::ir {
namespace {

using enum OpKind;
using Grads = Variables;

Variable sized(OpKind kind, const Variables& operands, Attributes attributes, const Sizes& sizes) {
  return emit(operands[0].program(), kind, operands, std::move(attributes), sizes);
}

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The gradient that `expression` builds, if operand `i` wants one.
#define WANTED(i, expression) (v.wants(i) ? (expression) : Variable())

Variable swap_axes(const Variable& x, int a, int b) {
  Integers axes = axis_range(0, x.rank());
  std::swap(axes[a], axes[b]);
  return permuted(x, axes);
}

Variable broadcast_like(const Variable& x, const Variable& like) { return sized(kBroadcastTo, {x}, {}, like.sizes()); }

Grads pass_through(const Vjp& v) { return {v.grad}; }

// A rule's own derivatives must keep their digits too, so these formulas neither cancel nor overflow on the way.

// The product is exact near 1, but its slope, (1 - x) - (1 + x), cancels near 0.
Variable one_minus_square(const Variable& x) { return where(abs(x) < 0.5, 1 - square(x), (1 - x) * (1 + x)); }

// 1 / (1 + x^2) is r^2 / (1 + r^2) for r = 1 / x, and one of the two is at most 1.
Grads atan_rule(const Vjp& v) {
  const Variable is_large = abs(v.x) > 1;
  const Variable small_square = square(where(is_large, 1 / v.x, v.x));
  return {v.grad * (where(is_large, small_square, 1) / (1 + small_square))};
}

Grads asinh_rule(const Vjp& v) {
  const Variable is_large = abs(v.x) > 1;
  const Variable small = where(is_large, 1 / abs(v.x), v.x);
  return {v.grad * (where(is_large, small, 1) / sqrt(1 + square(small)))};
}

// Far enough out it is zero in every type, and stopping there keeps an infinite x out of the next derivative.
Variable erf_slope(const Variable& x) {
  constexpr double kFar = 30;
  return 2 * std::numbers::inv_sqrtpi * exp(-square(minimum(maximum(x, -kFar), kFar)));
}

Variable inverse_erf_slope(const Variable& y) { return 0.5 / std::numbers::inv_sqrtpi * exp(square(y)); }

Variable polygamma_like(const Operand& order, const Variable& x) {
  const Program program = x.program();
  return emit(kPolygamma, {cast(program, order, promotion(program, {x})), x});
}

Grads atan2_rule(const Vjp& v) {
  // No result depends on the scale, which only keeps the squares in range.
  const Variable scale = stop_gradient(maximum(abs(v.x), abs(v.input(1))));
  const Variable is_flat = (scale == 0) | (scale == kInfinity);
  const Variable rise = v.x / scale;
  const Variable run = v.input(1) / scale;
  const Variable radius_squared = square(rise) + square(run);
  const auto along = [&](const Variable& side) { return where(is_flat, 0, v.grad * (side / radius_squared / scale)); };
  return {WANTED(0, along(run)), WANTED(1, along(-rise))};
}

Variable pow_slope_by_base(const Vjp& v) {
  const Variable y = v.input(1);
  // Below a half y - 1 is rounded, and the power would magnify that by the logarithm of x.
  const Variable size = abs(v.x);
  const Variable divides = (y < 0.5) & ((size > 0) & (size < kInfinity));
  return where(divides, y * v.output / v.x, where(y == 0, 0, y * pow(v.x, y - 1)));
}

Variable pow_slope_by_exponent(const Vjp& v) {
  const Variable y = v.input(1);
  return where(((v.x == 0) & (y >= 0)) | ((v.x == kInfinity) & (y < 0)), 0, v.output * log(v.x));
}

Grads pow_rule(const Vjp& v) {
  return {WANTED(0, v.grad * pow_slope_by_base(v)), WANTED(1, v.grad * pow_slope_by_exponent(v))};
}

// Ties share equally.
Grads choice_rule(const Vjp& v) {
  const Variable y = v.input(1);
  const Variable share = where(v.x == y, 0.5 * v.grad, v.grad);
  const auto unless_beaten = [&](const Variable& own, const Variable& other) {
    return where(v.op.kind == kMaximum ? own < other : other < own, 0, share);
  };
  return {WANTED(0, unless_beaten(v.x, y)), WANTED(1, unless_beaten(y, v.x))};
}

Grads extremum_rule(const Vjp& v) {
  const Variable chosen = (v.x == v.output) | isnan(v.x);
  const Variable ties = emit(kSum, {astype(chosen, ir::widened(v.x.dtype()))}, v.op.attributes);
  return {where(chosen, cast(v.grad / ties, v.grad.dtype()), 0)};
}

Grads permute_rule(const Vjp& v) {
  const Integers& axes = v.op.attributes.integers("axes");
  Integers inverse(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = static_cast<int64_t>(i);
  return {emit(kPermute, {v.grad}, {{"axes", inverse}})};
}

Grads slice_rule(const Vjp& v) {
  const Size start = decode_sizes(v.x.program(), v.op)[0];
  return {sized(v.op.kind == kSlice ? kUnslice : kSlice, {v.grad}, v.op.attributes, {start, v.x.size(v.axis())})};
}

Grads concat_rule(const Vjp& v) {
  Grads grads;
  Size start = 0;
  for (size_t i = 0; i < v.op.inputs.size(); ++i) {
    const Size count = v.input(i).size(v.axis());
    grads.push_back(WANTED(i, sliced(v.grad, v.axis(), start, count)));
    start = start + count;
  }
  return grads;
}

// Dividing the output by x would fail at zeros. With later[i] = grad[i] + x[i + 1] * later[i + 1], the gradient of x[i]
// is output[i - 1] * later[i]. Either factor may leave the range where their product does not, so the work is done in
// float64, and the recurrence is on later[i] times a power of two near output[i].
Grads cumulative_prod_rule(const Vjp& v) {
  constexpr double kLargestExponent = 1000;
  const Program program = v.x.program();
  const auto widened = [&](const Variable& value) { return cast(swap_axes(value, 0, v.axis()), DType::kFloat64); };
  const Variable x = widened(v.x);
  const Variable products = emit(kCumulativeProd, {x}, {{"axis", 0}});
  const Variable exponent = round(log(abs(products)) / std::numbers::ln2);
  const Variable scale =
      pow(2, where(isfinite(exponent), clip(exponent, {.min = -kLargestExponent, .max = kLargestExponent}), 0));
  Sizes row = x.sizes();
  row[0] = 1;
  const auto previous = [&](const Variable& values) {
    return sliced(emit(kConcat, {program.ones(row, x.dtype()), values}, {{"axis", 0}}), 0, 0, x.size(0));
  };
  const auto step = [site = Site::current()](const Variables& carries, const Variables& slices) {
    const Site same(site);
    const Variable later = slices[0] + carries[0];
    return LoopValues{{slices[1] * later}, {later}};
  };
  const LoopValues later = scan(program, step, {program.zeros({row.begin() + 1, row.end()}, x.dtype())},
                                {widened(v.grad) * scale, x * previous(scale) / scale}, {.reverse = true});
  // A loop of no steps may not know the sizes of its outputs.
  const Variable gradient = previous(products) / scale * reshaped(later.outputs[0], x.sizes());
  return {swap_axes(cast(gradient, v.x.dtype()), 0, v.axis())};
}

Grads matmul_rule(const Vjp& v) {
  const int rank = v.x.rank();
  const auto transposed = [&](const Variable& x) { return swap_axes(x, rank - 2, rank - 1); };
  const auto product_like = [&](const Variable& operand, const Variables& factors) {
    return rank == 2 ? emit(kMatmul, factors) : reduce_like(emit(kMatmul, factors), operand);
  };
  return {WANTED(0, product_like(v.x, {v.grad, transposed(v.input(1))})),
          WANTED(1, product_like(v.input(1), {transposed(v.x), v.grad}))};
}

// The three convolutions differentiate into each other.
Variable conv(const Vjp& v, const Variable& x, const Variable& filter) {
  Attributes window = v.op.attributes;
  window.entries.erase("sizes");
  return emit(kConv, {x, filter}, std::move(window));
}

Variable conv_gradient(OpKind kind, const Vjp& v, const Variables& operands, const Variable& like) {
  Sizes spatial;
  for (int axis = 2; axis < like.rank(); ++axis) spatial.push_back(like.size(axis));
  return sized(kind, operands, v.op.attributes, spatial);
}

Grads conv_rule(const Vjp& v) {
  return {WANTED(0, conv_gradient(kConvInputGradient, v, {v.grad, v.input(1)}, v.x)),
          WANTED(1, conv_gradient(kConvFilterGradient, v, {v.x, v.grad}, v.input(1)))};
}

Grads conv_input_gradient_rule(const Vjp& v) {
  return {WANTED(0, conv(v, v.grad, v.input(1))),
          WANTED(1, conv_gradient(kConvFilterGradient, v, {v.grad, v.x}, v.input(1)))};
}

Grads conv_filter_gradient_rule(const Vjp& v) {
  return {WANTED(0, conv_gradient(kConvInputGradient, v, {v.input(1), v.grad}, v.x)), WANTED(1, conv(v, v.x, v.grad))};
}

Grads scatter_add_rule(const Vjp& v) {
  return {emit(kGather, {v.grad, v.input(1)}, {{"axis", v.axis()}, {"batch", v.op.attributes.integer("batch")}})};
}

// Of several updates to one row, only the last has a gradient.
Variable gradient_of_updates(const Vjp& v) {
  const Variable rows = v.input(2);
  Variable picked = gathered(v.grad, rows, 0);
  if (rows.shape()[0] == 1) return picked;
  const Variable last = gathered(sized(kLastOccurrence, {rows}, {}, {v.x.size(0)}), rows, 0);
  Sizes column(v.x.rank(), 1);
  column[0] = rows.size(0);
  return where(reshaped(last == iota(v.x.program(), rows.size(0)), column), picked, 0);
}

// The rows are read before they are cleared, so that they can be cleared in place.
Grads set_at_rule(const Vjp& v) {
  const Variable of_updates = WANTED(1, gradient_of_updates(v));
  if (!v.wants(0)) return {{}, of_updates};
  Sizes sizes = v.grad.sizes();
  sizes[0] = v.input(2).size(0);
  return {emit(kSetAt, {v.grad, v.x.program().zeros(sizes, v.grad.dtype()), v.input(2)}), of_updates};
}

Grads sort_rule(const Vjp& v) {
  const int last = v.x.rank() - 1;
  const Variable places = swap_axes(v.result(1), v.axis(), last);
  const Variable unsorted = sized(kScatterAdd, {swap_axes(v.grad, v.axis(), last), places},
                                  {{"axis", last}, {"batch", last}}, {v.x.size(v.axis())});
  return {swap_axes(unsorted, v.axis(), last)};
}

// clang-format off
const std::map<OpKind, Rule>& table() {
  static const std::map<OpKind, Rule> kRules = {
      {kIdentity,  pass_through},
      {kGradient,  pass_through},
      {kBarrier,   pass_through},
      {kCheck,     pass_through},
      {kAssign,    [](const Vjp& v) { return Grads{{}, v.grad}; }},
      {kAllReduce, [](const Vjp& v) { return Grads{emit(kAllReduce, {v.grad})}; }},

      {kAsType,    [](const Vjp& v) { return Grads{astype(v.grad, v.x.dtype())}; }},
      {kNegative,  [](const Vjp& v) { return Grads{-v.grad}; }},
      {kAbs,       [](const Vjp& v) { return Grads{v.grad * sign(v.x)}; }},
      {kRelu,      [](const Vjp& v) { return Grads{where(v.output <= 0, 0, v.grad)}; }},
      {kExp,       [](const Vjp& v) { return Grads{v.grad * v.output}; }},
      {kExpm1,     [](const Vjp& v) { return Grads{v.grad * exp(v.x)}; }},
      {kLog,       [](const Vjp& v) { return Grads{v.grad / v.x}; }},
      {kLog1p,     [](const Vjp& v) { return Grads{v.grad / (1 + v.x)}; }},
      {kSqrt,      [](const Vjp& v) { return Grads{v.grad / (2 * v.output)}; }},
      {kSin,       [](const Vjp& v) { return Grads{v.grad * cos(v.x)}; }},
      {kCos,       [](const Vjp& v) { return Grads{-v.grad * sin(v.x)}; }},
      {kTan,       [](const Vjp& v) { return Grads{v.grad * (1 + square(v.output))}; }},
      {kAsin,      [](const Vjp& v) { return Grads{v.grad / sqrt(one_minus_square(v.x))}; }},
      {kAcos,      [](const Vjp& v) { return Grads{-v.grad / sqrt(one_minus_square(v.x))}; }},
      {kAtan,      atan_rule},
      {kSinh,      [](const Vjp& v) { return Grads{v.grad * cosh(v.x)}; }},
      {kCosh,      [](const Vjp& v) { return Grads{v.grad * sinh(v.x)}; }},
      {kTanh,      [](const Vjp& v) { return Grads{v.grad * (1 - square(v.output))}; }},
      {kAsinh,     asinh_rule},
      {kAcosh,     [](const Vjp& v) { return Grads{v.grad / sqrt(v.x - 1) / sqrt(v.x + 1)}; }},
      {kAtanh,     [](const Vjp& v) { return Grads{v.grad / one_minus_square(v.x)}; }},
      {kErf,       [](const Vjp& v) { return Grads{v.grad * erf_slope(v.x)}; }},
      {kErfc,      [](const Vjp& v) { return Grads{-v.grad * erf_slope(v.x)}; }},
      {kGammaLn,   [](const Vjp& v) { return Grads{v.grad * polygamma_like(0, v.x)}; }},
      {kErfInv,    [](const Vjp& v) { return Grads{v.grad * inverse_erf_slope(v.output)}; }},
      {kErfcInv,   [](const Vjp& v) { return Grads{-v.grad * inverse_erf_slope(v.output)}; }},
      {kSigmoid,   [](const Vjp& v) { return Grads{v.grad * (v.output * (1 - v.output))}; }},

      {kAdd,       [](const Vjp& v) { return Grads{v.grad, v.grad}; }},
      {kSubtract,  [](const Vjp& v) { return Grads{v.grad, WANTED(1, -v.grad)}; }},
      {kMultiply,  [](const Vjp& v) { return Grads{WANTED(0, v.grad * v.input(1)), WANTED(1, v.grad * v.x)}; }},
      {kDivide,    [](const Vjp& v) {
         return Grads{WANTED(0, v.grad / v.input(1)), WANTED(1, -(v.grad * v.output / v.input(1)))};
       }},
      {kRemainder, [](const Vjp& v) { return Grads{v.grad, WANTED(1, -v.grad * floor_divide(v.x, v.input(1)))}; }},
      {kPow,       pow_rule},
      {kMaximum,   choice_rule},
      {kMinimum,   choice_rule},
      {kAtan2,     atan2_rule},
      {kNextAfter, pass_through},
      {kPolygamma, [](const Vjp& v) { return Grads{{}, v.grad * polygamma_like(v.x + 1, v.input(1))}; }},

      {kReshape,     [](const Vjp& v) { return Grads{reshaped(v.grad, v.x.sizes())}; }},
      {kBroadcastTo, [](const Vjp& v) { return Grads{reduce_like(v.grad, v.x)}; }},
      {kReduceTo,    [](const Vjp& v) { return Grads{broadcast_like(v.grad, v.x)}; }},
      {kPermute,     permute_rule},
      {kSlice,       slice_rule},
      {kUnslice,     slice_rule},
      {kConcat,      concat_rule},

      {kSum,            [](const Vjp& v) { return Grads{broadcast_like(v.grad, v.x)}; }},
      {kMax,            extremum_rule},
      {kMin,            extremum_rule},
      {kCumulativeSum,  [](const Vjp& v) {
         return Grads{flip(emit(kCumulativeSum, {flip(v.grad, v.axis())}, v.op.attributes), v.axis())};
       }},
      {kCumulativeProd, cumulative_prod_rule},
      {kGather,         [](const Vjp& v) {
         return Grads{sized(kScatterAdd, {v.grad, v.input(1)}, v.op.attributes, {v.x.size(v.axis())})};
       }},
      {kScatterAdd,     scatter_add_rule},
      {kAddAt,          [](const Vjp& v) {
         return Grads{v.grad, WANTED(1, emit(kGather, {v.grad, v.input(2)}, v.op.attributes))};
       }},
      {kSetAt,          set_at_rule},
      {kSort,           sort_rule},

      {kMatmul,             matmul_rule},
      {kConv,               conv_rule},
      {kConvInputGradient,  conv_input_gradient_rule},
      {kConvFilterGradient, conv_filter_gradient_rule},

      {kCholesky,        cholesky_rule},
      {kLu,              lu_rule},
      {kQr,              qr_rule},
      {kEigh,            eigh_rule},
      {kSvd,             svd_rule},
      {kSolveTriangular, solve_rule},
      {kSolve,           solve_rule},
  };
  return kRules;
}
// clang-format on

#undef WANTED

}  // namespace

Rule find_rule(OpKind kind) {
  const auto found = table().find(kind);
  return found == table().end() ? nullptr : found->second;
}

Variable reduce_like(const Variable& x, const Variable& like) { return sized(kReduceTo, {x}, {}, like.sizes()); }

}  // namespace refluent::ir
