// Where ONNX leaves a case open, or a plain formula would lose digits, these spell out what kernels/reference does.
#include <cmath>
#include <numbers>

#include "interop/export/translation.h"
#include "passes/simplify.h"

namespace refluent::exporters {
namespace {

using enum ir::OpKind;

constexpr auto kSameInOnnx = std::to_array<std::pair<ir::OpKind, const char*>>({
    {kNegative, "Neg"}, {kAbs, "Abs"},     {kFloor, "Floor"},     {kCeil, "Ceil"}, {kRound, "Round"}, {kExp, "Exp"},
    {kLog, "Log"},      {kSqrt, "Sqrt"},   {kSin, "Sin"},         {kCos, "Cos"},   {kTan, "Tan"},     {kAsin, "Asin"},
    {kAcos, "Acos"},    {kAtan, "Atan"},   {kSinh, "Sinh"},       {kCosh, "Cosh"}, {kTanh, "Tanh"},   {kAsinh, "Asinh"},
    {kAcosh, "Acosh"},  {kAtanh, "Atanh"}, {kSigmoid, "Sigmoid"},
});

Tensor magnitude(const Tensor& x) { return node("Abs", {x}); }
Tensor sign_bit(const Tensor& x) { return less(x, 0) | less(1 / x, 0); }
int bits_of(const Tensor& x) { return static_cast<int>(8 * size_of(x.dtype)); }

Tensor converted(const Tensor& x, DType dtype) {
  if (!is_float(x.dtype) || !is_integer(dtype)) return cast(x, dtype);
  const int64_t greatest = dtype == DType::kInt32 ? INT32_MAX : INT64_MAX;
  const double limit = std::ldexp(1, static_cast<int>(8 * size_of(dtype)) - 1);
  const Tensor within = cast(where(less(magnitude(x), limit), x, 0), dtype);
  return where(less_equal(limit, x), greatest, where(less_equal(x, -limit), -greatest - 1, within));
}

// Here and in log1p, a quotient of two small numbers corrects for the rounding of the one near 1, as Kahan showed.
Tensor expm1(const Tensor& x) {
  const Tensor power = node("Exp", {x});
  const Tensor near_zero = where(equal(power, 1), x, (power - 1) * x / node("Log", {power}));
  return where(less(magnitude(x), 1), near_zero, power - 1);
}

Tensor log1p(const Tensor& x) {
  const Tensor sum = x + 1;
  return where(equal(sum, 1) | equal(sum, kInfinity), x, node("Log", {sum}) * (x / (sum - 1)));
}

double tail_of(const Tensor& x) { return x.dtype == DType::kFloat64 ? 2 : 1.25; }

// erfc(x) from `tail_of` on, where 1 - erf(x) runs out of digits, by the even part of Laplace's continued fraction.
Tensor tail_erfc(const Tensor& x) {
  // Beyond 30 the result is 0, and the square might overflow.
  const Tensor far = minimum(maximum(x, tail_of(x)), 30);
  const Tensor square = far * far;
  const int terms = x.dtype == DType::kFloat64 ? 30 : 12;
  Tensor fraction = square + ((2 * terms) + 0.5);
  for (int k = terms; k > 0; --k) fraction = square + ((2 * k) - 1.5) - (k * (k - 0.5)) / fraction;
  return far * node("Exp", {-square}) * std::numbers::inv_sqrtpi / fraction;
}

// ONNX Runtime's Erf gives 1 for a NaN, and takes no float64, in which even a float32 program computes ndtr.
Tensor erf(const Tensor& x) {
  if (x.dtype == DType::kFloat32) return where(is_nan(x), x, node("Erf", {x}));
  const Tensor square = x * x;
  Tensor series = Term(1).like(x);
  for (int k = 32; k > 0; --k) series = series * square * (2.0 / ((2 * k) + 1)) + 1;
  const Tensor central = x * node("Exp", {-square}) * (2 * std::numbers::inv_sqrtpi) * series;
  return where(less(tail_of(x), magnitude(x)), node("Sign", {x}) * (1 - tail_erfc(magnitude(x))), central);
}

Tensor erfc(const Tensor& x) { return where(less(tail_of(x), x), tail_erfc(x), 1 - erf(x)); }

Tensor sign(const Tensor& x) {
  return x.dtype == DType::kInt64 ? cast(less(0, x), x.dtype) - cast(less(x, 0), x.dtype) : node("Sign", {x});
}

Tensor atan2(const Tensor& y, const Tensor& x) {
  const Tensor rise = magnitude(y);
  const Tensor run = magnitude(x);
  // Two zeros, or two infinities, have no quotient.
  const Tensor slope = where(equal(rise, run), node("Sign", {rise}), rise / run);
  const Tensor acute = node("Atan", {slope});
  const Tensor angle = where(sign_bit(x), std::numbers::pi - acute, acute);
  return where(sign_bit(y), -angle, angle);
}

struct FloatDivision {
  FloatDivision(const Tensor& dividend, const Tensor& divisor)
      : a(dividend),
        b(divisor),
        rest(node("Mod", {a, b}, {{"fmod", 1}})),
        rounded_up(~equal(rest, 0) & (less(rest, 0) ^ less(b, 0))) {}

  Tensor remainder() const { return where(rounded_up, rest + b, rest); }
  Tensor quotient() const {
    const Tensor nearly = (a - rest) / b - cast(rounded_up, a.dtype);
    const Tensor whole = node("Floor", {nearly});
    return where(equal(b, 0), a / b, where(less(0.5, nearly - whole), whole + 1, whole));
  }

  Tensor a, b, rest, rounded_up;
};

// A processor traps on a divisor of 0, and on one of -1 under the least integer.
struct IntegerDivision {
  IntegerDivision(Tensor dividend, const Tensor& divisor, bool is_positive)
      : a(std::move(dividend)),
        b(divisor),
        traps(is_positive ? Tensor() : equal(b, 0) | equal(b, -1)),
        safe(is_positive ? b : where(traps, 1, b)) {}

  Tensor remainder() const { return node("Mod", {a, safe}); }
  Tensor quotient() const {
    Tensor truncated = a / safe;
    if (a.is_size && b.number > 0) return truncated;
    const Tensor floored = truncated - cast(~equal(truncated * safe, a) & (less(a, 0) ^ less(safe, 0)), a.dtype);
    return traps.valid() ? where(traps, a * b, floored) : floored;
  }

  Tensor a, b, traps, safe;
};

Tensor divided(const Operation& operation) {
  const bool wants_rest = operation.op.kind == kRemainder;
  const auto part_of = [&](const auto& division) { return wants_rest ? division.remainder() : division.quotient(); };
  if (is_float(operation[0].dtype)) return part_of(FloatDivision(operation[0], operation[1]));
  return part_of(IntegerDivision(operation[0], operation[1], passes::number_in(operation.op.inputs[1]) > 0));
}

// Pow may go through floats, and would not wrap around.
Tensor integer_power(const Operation& operation) {
  const Tensor& base = operation[0];
  const Tensor& exponent = operation[1];
  if (passes::number_in(operation.op.inputs[1]) == 2) return expand(base * base, operation.sizes);
  const auto whole = [&](const Term& term) { return expand(term.like(base), operation.sizes); };
  Writer& writer = operation.writer;
  const Tensor is_negative = less(exponent, 0);
  const Writer::Loop form{writer.size(bits_of(base) - 1),
                          writer.omitted(),
                          {whole(1), whole(base), whole(where(is_negative, exponent & 1, exponent))},
                          ir::Types(3, operation.op.output()->type)};
  const Tensors last = writer.loop(form, [](const Tensors& given) {
    const Tensor &result = given[2], &square = given[3], &rest = given[4];
    return Tensors{given[1], where(equal(rest & 1, 1), result * square, result), square * square, rest / 2};
  });
  return where(is_negative & ~equal(magnitude(base), 1), 0, last[0]);
}

// BitShift takes only unsigned types.
Tensor shifted(const Tensor& x, const Tensor& count, bool leftwards) {
  const int bits = bits_of(x);
  ir::Integers powers;
  for (int i = 0; i < bits; ++i) powers.push_back(static_cast<int64_t>(uint64_t{1} << static_cast<unsigned>(i)));
  // The last power is negative, which will do for a product but not for a quotient.
  const Tensor is_within = less_equal(0, count) & less(count, leftwards ? bits : bits - 1);
  const Tensor power = take(x.writer->constant(Array::of(powers).astype(x.dtype)), where(is_within, count, 0), 0);
  if (leftwards) return where(is_within, x * power, 0);
  return where(is_within, IntegerDivision(x, power, true).quotient(), -cast(less(x, 0), x.dtype));
}

}  // namespace

Tensor write_elementwise(const Operation& operation) {
  const ir::Op& op = operation.op;
  if (!ir::is_elementwise(op.kind)) return {};
  const Tensor& x = operation[0];
  const Tensor& y = operation[op.inputs.size() - 1];
  for (const auto& [kind, name] : kSameInOnnx) {
    if (kind == op.kind) return node(name, {x});
  }
  // clang-format off
  switch (op.kind) {
    case kAsType: return converted(x, op.output()->type.dtype);
    case kBitcast: return x.dtype == op.output()->type.dtype ? x : Tensor();
    case kRelu: return is_float(x.dtype) ? node("Relu", {x}) : maximum(x, 0);
    case kTrunc: return where(less(x, 0), node("Ceil", {x}), node("Floor", {x}));
    case kSign: return sign(x);
    case kSignBit: return sign_bit(x);
    case kInvert: return ~x;
    case kExpm1: return expm1(x);
    case kLog1p: return log1p(x);
    case kErf: return erf(x);
    case kErfc: return erfc(x);
    case kAdd: return x + y;
    case kSubtract: return x - y;
    case kMultiply: return x * y;
    case kDivide: return x / y;
    case kFloorDivide: case kRemainder: return divided(operation);
    case kPow: return is_float(x.dtype) ? node("Pow", {x, y}) : integer_power(operation);
    case kMaximum: return maximum(x, y);
    case kMinimum: return minimum(x, y);
    case kAtan2: return atan2(x, y);
    case kAnd: return x & y;
    case kOr: return x | y;
    case kXor: return x ^ y;
    case kShiftLeft: case kShiftRight: return shifted(x, y, op.kind == kShiftLeft);
    case kEqual: return equal(x, y);
    case kNotEqual: return ~equal(x, y);
    case kLess: return less(x, y);
    case kLessEqual: return less_equal(x, y);
    case kWhere: return where(x, operation[1], y);
    default: return {};
  }
  // clang-format on
}

}  // namespace refluent::exporters
