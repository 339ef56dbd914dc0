#include "backward/rules.h"

#include <numbers>
#include <numeric>

#include "control_flow/control_flow.h"
#include "ops/elementwise.h"

namespace refluent::ir {
namespace {

using enum OpKind;
using Grads = Variables;

Variable sized(OpKind kind, const Variables& operands, Attributes attributes, const Sizes& sizes) {
  return emit(operands[0].program(), kind, operands, std::move(attributes), sizes);
}

int axis_of(const Vjp& v) { return static_cast<int>(v.op.attributes.integer("axis")); }

Variable swap_axes(const Variable& x, int a, int b) {
  Integers axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[a], axes[b]);
  return emit(kPermute, {x}, {{"axes", axes}});
}

Variable flip(const Variable& x, int axis) {
  const Size size = x.size(axis);
  return slice_along(x, axis, size - 1, size, -1);
}

Grads pass_through(const Vjp& v) { return {v.grad}; }

Grads pow_rule(const Vjp& v) {
  const Variable y = v.input(1);
  if (const Array* constant = constant_of(v.op.inputs[1]); constant != nullptr && constant->rank() == 0) {
    const auto power = constant->item<double>();
    return power == 0 ? Grads{} : Grads{power == 1 ? v.grad : v.grad * (power * pow(v.x, power - 1))};
  }
  const Variable at_zero = v.x == 0;
  return {v.grad * where(at_zero & (y == 0), 0, y * pow(v.x, y - 1)),
          v.grad * where(at_zero & (y >= 0), 0, v.output * log(v.x))};
}

// Ties share equally.
Grads choice_rule(const Vjp& v) {
  const Variable y = v.input(1);
  const Variable share = where(v.x == y, 0.5 * v.grad, v.grad);
  Grads grads = {where(v.x < y, 0, share), where(y < v.x, 0, share)};
  if (v.op.kind == kMinimum) std::swap(grads[0], grads[1]);
  return grads;
}

Grads extremum_rule(const Vjp& v) {
  const Variable chosen = (v.x == v.output) | isnan(v.x);
  return {where(chosen, v.grad / emit(kSum, {astype(chosen, v.x.dtype())}, v.op.attributes), 0)};
}

Grads atan2_rule(const Vjp& v) {
  const Variable radius_squared = square(v.x) + square(v.input(1));
  const Variable scaled = where((v.x == 0) & (v.input(1) == 0), 0, v.grad / radius_squared);
  return {scaled * v.input(1), -scaled * v.x};
}

Grads permute_rule(const Vjp& v) {
  const Integers& axes = v.op.attributes.integers("axes");
  Integers inverse(axes.size());
  for (size_t i = 0; i < axes.size(); ++i) inverse[axes[i]] = static_cast<int64_t>(i);
  return {emit(kPermute, {v.grad}, {{"axes", inverse}})};
}

Grads slice_rule(const Vjp& v) {
  const Size start = decode_sizes(v.x.program(), v.op)[0];
  return {sized(v.op.kind == kSlice ? kUnslice : kSlice, {v.grad}, v.op.attributes, {start, v.x.size(axis_of(v))})};
}

Grads concat_rule(const Vjp& v) {
  Grads grads;
  Size start = 0;
  for (size_t i = 0; i < v.op.inputs.size(); ++i) {
    const Size count = v.input(i).size(axis_of(v));
    grads.push_back(slice_along(v.grad, axis_of(v), start, count));
    start = start + count;
  }
  return grads;
}

// Dividing the output by x would fail at zeros. With later[i] = grad[i] + x[i + 1] * later[i + 1], the gradient of x[i]
// is output[i - 1] * later[i].
Grads cumulative_prod_rule(const Vjp& v) {
  const Program program = v.x.program();
  const auto leading = [&](const Variable& value) { return swap_axes(value, 0, axis_of(v)); };
  const Variable x = leading(v.x);
  Sizes row = x.sizes();
  row[0] = 1;
  const Variable ones_first = emit(kConcat, {program.ones(row, x.dtype()), leading(v.output)}, {{"axis", 0}});
  row.erase(row.begin());
  const auto step = [site = Site::current()](const Variables& carries, const Variables& slices) {
    const Site same(site);
    const Variable later = slices[0] + carries[0];
    return LoopValues{{slices[1] * later}, {later}};
  };
  const LoopValues later =
      scan(program, step, {program.zeros(row, x.dtype())}, {leading(v.grad), x}, {.reverse = true});
  // A loop of no steps may not know the sizes of its outputs.
  return {leading(slice_along(ones_first, 0, 0, x.size(0)) * sized(kReshape, {later.outputs[0]}, {}, x.sizes()))};
}

Grads matmul_rule(const Vjp& v) {
  const int rank = v.x.rank();
  const auto transposed = [&](const Variable& x) { return swap_axes(x, rank - 2, rank - 1); };
  Grads grads = {emit(kMatmul, {v.grad, transposed(v.input(1))}), emit(kMatmul, {transposed(v.x), v.grad})};
  if (rank == 2) return grads;
  return {reduce_like(grads[0], v.x), reduce_like(grads[1], v.input(1))};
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
  return {conv_gradient(kConvInputGradient, v, {v.grad, v.input(1)}, v.x),
          conv_gradient(kConvFilterGradient, v, {v.x, v.grad}, v.input(1))};
}

Grads conv_input_gradient_rule(const Vjp& v) {
  return {conv(v, v.grad, v.input(1)), conv_gradient(kConvFilterGradient, v, {v.grad, v.x}, v.input(1))};
}

Grads conv_filter_gradient_rule(const Vjp& v) {
  return {conv_gradient(kConvInputGradient, v, {v.input(1), v.grad}, v.x), conv(v, v.x, v.grad)};
}

Grads scatter_add_rule(const Vjp& v) {
  return {emit(kGather, {v.grad, v.input(1)}, {{"axis", axis_of(v)}, {"batch", v.op.attributes.integer("batch")}})};
}

// Of several updates to one row, only the last has a gradient.
Grads set_at_rule(const Vjp& v) {
  const Program program = v.x.program();
  const Variable rows = v.input(2);
  const Attributes along_rows = {{"axis", 0}, {"batch", 0}};
  Variable picked = emit(kGather, {v.grad, rows}, along_rows);
  if (rows.shape()[0] != 1) {
    const Variable last = emit(kGather, {sized(kLastOccurrence, {rows}, {}, {v.x.size(0)}), rows}, along_rows);
    Sizes column(v.x.rank(), 1);
    column[0] = rows.size(0);
    picked = where(reshape_to(last == emit(program, kIota, {}, {}, {rows.size(0)}), column), picked, 0);
  }
  return {emit(kSetAt, {v.grad, program.zeros(v.input(1).sizes(), v.x.dtype()), rows}), picked};
}

Grads sort_rule(const Vjp& v) {
  const int last = v.x.rank() - 1;
  const Variable places = swap_axes(Access::variable(v.x.program(), v.op.outputs[1]), axis_of(v), last);
  const Variable unsorted = sized(kScatterAdd, {swap_axes(v.grad, axis_of(v), last), places},
                                  {{"axis", last}, {"batch", last}}, {v.x.size(axis_of(v))});
  return {swap_axes(unsorted, axis_of(v), last)};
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
      {kAsin,      [](const Vjp& v) { return Grads{v.grad / sqrt((1 - v.x) * (1 + v.x))}; }},
      {kAcos,      [](const Vjp& v) { return Grads{-v.grad / sqrt((1 - v.x) * (1 + v.x))}; }},
      {kAtan,      [](const Vjp& v) { return Grads{v.grad / (1 + square(v.x))}; }},
      {kSinh,      [](const Vjp& v) { return Grads{v.grad * cosh(v.x)}; }},
      {kCosh,      [](const Vjp& v) { return Grads{v.grad * sinh(v.x)}; }},
      {kTanh,      [](const Vjp& v) { return Grads{v.grad * (1 - square(v.output))}; }},
      {kAsinh,     [](const Vjp& v) { return Grads{v.grad / cosh(v.output)}; }},
      {kAcosh,     [](const Vjp& v) { return Grads{v.grad / sinh(v.output)}; }},
      {kAtanh,     [](const Vjp& v) { return Grads{v.grad / ((1 - v.x) * (1 + v.x))}; }},
      {kErf,       [](const Vjp& v) { return Grads{v.grad * (2 * std::numbers::inv_sqrtpi * exp(-square(v.x)))}; }},
      {kErfc,      [](const Vjp& v) { return Grads{v.grad * (-2 * std::numbers::inv_sqrtpi * exp(-square(v.x)))}; }},
      {kSigmoid,   [](const Vjp& v) { return Grads{v.grad * (v.output * (1 - v.output))}; }},

      {kAdd,       [](const Vjp& v) { return Grads{v.grad, v.grad}; }},
      {kSubtract,  [](const Vjp& v) { return Grads{v.grad, -v.grad}; }},
      {kMultiply,  [](const Vjp& v) { return Grads{v.grad * v.input(1), v.grad * v.x}; }},
      {kDivide,    [](const Vjp& v) { return Grads{v.grad / v.input(1), -(v.grad / v.input(1)) * v.output}; }},
      {kRemainder, [](const Vjp& v) { return Grads{v.grad, -v.grad * floor_divide(v.x, v.input(1))}; }},
      {kPow,       pow_rule},
      {kMaximum,   choice_rule},
      {kMinimum,   choice_rule},
      {kAtan2,     atan2_rule},
      {kNextAfter, pass_through},

      {kReshape,     [](const Vjp& v) { return Grads{reshape_to(v.grad, v.x.sizes())}; }},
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
         return Grads{flip(emit(kCumulativeSum, {flip(v.grad, axis_of(v))}, v.op.attributes), axis_of(v))};
       }},
      {kCumulativeProd, cumulative_prod_rule},
      {kGather,         [](const Vjp& v) {
         return Grads{sized(kScatterAdd, {v.grad, v.input(1)}, v.op.attributes, {v.x.size(axis_of(v))})};
       }},
      {kScatterAdd,     scatter_add_rule},
      {kAddAt,          [](const Vjp& v) { return Grads{v.grad, emit(kGather, {v.grad, v.input(2)}, v.op.attributes)}; }},
      {kSetAt,          set_at_rule},
      {kSort,           sort_rule},

      {kMatmul,             matmul_rule},
      {kConv,               conv_rule},
      {kConvInputGradient,  conv_input_gradient_rule},
      {kConvFilterGradient, conv_filter_gradient_rule},
  };
  return kRules;
}
// clang-format on

}  // namespace

Rule find_rule(OpKind kind) {
  const auto found = table().find(kind);
  return found == table().end() ? nullptr : found->second;
}

Variable reduce_like(const Variable& x, const Variable& like) { return sized(kReduceTo, {x}, {}, like.sizes()); }

Variable broadcast_like(const Variable& x, const Variable& like) { return sized(kBroadcastTo, {x}, {}, like.sizes()); }

Variable reshape_to(const Variable& x, const Sizes& sizes) { return sized(kReshape, {x}, {}, sizes); }

Variable slice_along(const Variable& x, int64_t axis, const Size& start, const Size& count, int64_t step) {
  return sized(kSlice, {x}, {{"axis", axis}, {"step", step}}, {start, count});
}

}  // namespace refluent::ir
