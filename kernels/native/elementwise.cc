#include "kernels/native/elementwise.h"

#include <cmath>
#include <map>
#include <mutex>

#include "graph/op_table.h"
#include "kernels/native/functions.h"

namespace refluent::kernels::native {
namespace {

using enum ir::OpKind;

Value rounded(Value x, Rounding rounding) {
  return x.builder->emit(Operation::kRound, {x}, static_cast<int64_t>(rounding));
}

Value on_floats(ir::OpKind kind, Value a, Value b) {
  Builder& builder = *a.builder;
  // clang-format off
  switch (kind) {
    case kAbs: return magnitude(a);
    case kSign: return select(like(a, 0) < magnitude(a), like(a, 1) | sign_of(a), magnitude(a));
    case kFloor: return rounded(a, Rounding::kDown);
    case kCeil: return rounded(a, Rounding::kUp);
    case kRound: return rounded(a, Rounding::kNearestEven);
    case kTrunc: return rounded(a, Rounding::kTowardsZero);
    case kSignBit: return a.bits() < like(a.bits(), 0);
    case kSqrt: return builder.emit(Operation::kSquareRoot, {a});
    case kExp: return exp(a);
    case kExpm1: return expm1(a);
    case kLog: return log(a);
    case kLog1p: return log1p(a);
    case kSin: return sin(a);
    case kCos: return cos(a);
    case kSinh: return sinh(a);
    case kCosh: return cosh(a);
    case kErf: return erf(a);
    case kErfc: return erfc(a);
    case kTanh: return tanh(a);
    case kSigmoid: return sigmoid(a);
    case kDivide: return a / b;
    case kMaximum: return select(is_nan(a), a, builder.emit(Operation::kGreater, {a, b}));
    case kMinimum: return select(is_nan(a), a, builder.emit(Operation::kLesser, {a, b}));
    default: return {};
  }
  // clang-format on
}

Value on_integers(ir::OpKind kind, Value a, Value b) {
  const Value zero = like(a, 0);
  // clang-format off
  switch (kind) {
    case kAbs: return select(a < zero, negated(a), a);
    case kSign: return (a < zero) - (zero < a);
    case kInvert: return ~a;
    case kAnd: return a & b;
    case kOr: return a | b;
    case kXor: return a ^ b;
    case kMaximum: return select(b < a, a, b);
    case kMinimum: return select(a < b, a, b);
    default: return {};
  }
  // clang-format on
}

Value on_bools(ir::OpKind kind, Value a, Value b) {
  a = a.builder->convert(a, b.type.element);
  // clang-format off
  switch (kind) {
    case kInvert: return ~a;
    case kAnd: case kMinimum: return a & b;
    case kOr: case kMaximum: return a | b;
    case kXor: case kNotEqual: return a ^ b;
    case kEqual: return ~(a ^ b);
    case kLess: return ~a & b;
    case kLessEqual: return ~a | b;
    default: return {};
  }
  // clang-format on
}

// As base/convert.h does: the nearest that there is, and zero for NaN.
Value saturated(Value x, Element to) {
  const int bits = 8 * bytes_of(to);
  const double limit = std::ldexp(1, bits - 1);
  const Value converted = x.builder->convert(x, to);
  const Value least = x.builder->splat(converted.type, uint64_t{1} << static_cast<unsigned>(bits - 1));
  const Value inside = select(is_nan(x), like(converted, 0), converted);
  return select(like(x, limit) <= x, ~least, select(x < like(x, -limit), least, inside));
}

Value as_type(Value x, DType from, DType to) {
  Builder& builder = *x.builder;
  const Type type{element_of(to), x.type.lanes};
  if (from == to) return x;
  if (to == DType::kBool) return builder.compare(Relation::kNotEqual, x, like(x, 0));
  if (from == DType::kBool) return select(x, builder.number(type, 1), builder.number(type, 0));
  if (is_float(from) == is_float(to)) return builder.convert(x, type.element);
  if ((from == DType::kInt64 || to == DType::kInt64) && type.lanes > 1) return {};
  return is_float(to) ? builder.convert(x, type.element) : saturated(x, type.element);
}

}  // namespace

Element element_of(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kInt32:
      return Element::kInt32;
    case DType::kInt64:
      return Element::kInt64;
    case DType::kFloat32:
      return Element::kFloat32;
    case DType::kFloat64:
      return Element::kFloat64;
  }
  ir::refuse_dtype(dtype);
}

Value elementwise(ir::OpKind kind, std::span<const Value> operands, DType operand, DType result) {
  const Value a = operands.front();
  const Value b = operands.back();
  Builder& builder = *a.builder;
  if (kind == kAsType) return as_type(a, operand, result);
  if (kind == kWhere) return select(a, builder.convert(operands[1], b.type.element), b);
  if (operand == DType::kBool) return on_bools(kind, a, b);
  // clang-format off
  switch (kind) {
    case kNegative: return negated(a);
    case kRelu: return select(a <= like(a, 0), like(a, 0), a);
    case kAdd: return a + b;
    case kSubtract: return a - b;
    case kMultiply: return a * b;
    case kEqual: return equal(a, b);
    case kNotEqual: return builder.compare(Relation::kNotEqual, a, b);
    case kLess: return a < b;
    case kLessEqual: return a <= b;
    default: return is_float(operand) ? on_floats(kind, a, b) : on_integers(kind, a, b);
  }
  // clang-format on
}

// Trying it keeps the answer true as ops gain code.
bool has_vector_code(ir::OpKind kind, DType operand, DType result) {
  static std::mutex mutex;
  static std::map<std::tuple<ir::OpKind, DType, DType>, bool> answers;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = answers.try_emplace({kind, operand, result});
  if (is_new) {
    Builder builder({});
    const Values operands(ir::info(kind).operands, builder.read({element_of(operand), 2}, {builder.pointer(0)}));
    entry->second = elementwise(kind, operands, operand, result).valid();
  }
  return entry->second;
}

}  // namespace refluent::kernels::native
