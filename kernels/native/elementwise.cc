#include "kernels/native/elementwise.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <map>
#include <mutex>

#include "base/random.h"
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

// Only by a constant count.
Value shifted(ir::OpKind kind, Value x, Value by) {
  const std::optional<uint64_t> count = x.builder->constant_in(by);
  if (!count) return {};
  const Value zero = like(x, 0);
  const bool shifts_all_out = *count >= uint64_t{8} * bytes_of(x.type.element);
  if (kind == kShiftLeft) return shifts_all_out ? zero : x << static_cast<int>(*count);
  const Value sign = x < zero;
  return shifts_all_out ? sign : ((x ^ sign) >> static_cast<int>(*count)) ^ sign;
}

// Only by a constant power of two.
Value divided(ir::OpKind kind, Value x, Value by) {
  const uint64_t divisor = x.builder->constant_in(by).value_or(0);
  if (!std::has_single_bit(divisor) || std::countr_zero(divisor) + 1 == 8 * bytes_of(x.type.element)) return {};
  if (kind == kRemainder) return x & x.builder->splat(x.type, divisor - 1);
  return shifted(kShiftRight, x, like(x, std::countr_zero(divisor)));
}

// As base/random.h does. Each word has the low half of a lane, whose high half holds anything.
Value threefry(Value key, Value counter) {
  const Value low_half = key.builder->splat(key.type, UINT32_MAX);
  const std::array words = {key >> 32, key, (key >> 32) ^ key ^ like(key, ir::kThreefryParity)};
  Value first = (counter >> 32) + words[0];
  Value second = counter + words[1];
  for (unsigned round = 0; round < ir::kThreefryRounds; ++round) {
    const auto rotation = static_cast<int>(ir::threefry_rotation(round));
    first = first + second;
    second = ((second << rotation) ^ first) ^ ((second & low_half) >> (32 - rotation));
    if (round % 4 != 3) continue;
    const unsigned injection = (round / 4) + 1;
    first = first + words.at(injection % 3);
    second = second + (words.at((injection + 1) % 3) + like(key, injection));
  }
  return (first << 32) | (second & low_half);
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
    case kShiftLeft: case kShiftRight: return shifted(kind, a, b);
    case kFloorDivide: case kRemainder: return divided(kind, a, b);
    case kThreefry: return threefry(a, b);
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

// The nearest bfloat16. A NaN is made quiet, since its payload may lie wholly in the bits that go.
Value nearest_bfloat16(Value x) {
  const Value bits = x.bits();
  const auto all = [&](uint32_t pattern) { return x.builder->splat(bits.type, pattern); };
  const Value carried = bits + all(0x7FFF) + ((bits >> 16) & all(1));
  return (select(is_nan(x), bits | all(0x400000), carried) & all(0xFFFF0000)).as(Element::kFloat32);
}

// The nearest float16. A sum with a power of two that is 13 places greater has that type's spacing.
Value nearest_float16(Value x) {
  Builder& builder = *x.builder;
  const Value power = x & like(x, std::numeric_limits<double>::infinity());
  const Value least = builder.emit(Operation::kGreater, {power, like(x, 0x1p-14)});
  const Value shift = builder.emit(Operation::kLesser, {least, like(x, 0x1p16)}) * like(x, 0x1p13);
  const Value nearest = (magnitude(x) + shift) - shift;
  // What is out of float16's range leaves float32's on the way.
  return (nearest * like(x, 0x1p112) * like(x, 0x1p-112)) | sign_of(x);
}

Value as_type(Value x, DType from, DType to) {
  Builder& builder = *x.builder;
  const Type type{element_of(to), x.type.lanes};
  if (from == to) return x;
  if (refluent::is_narrow(to)) {
    const Value wide = as_type(x, from, DType::kFloat32);
    return !wide.valid() ? wide : to == DType::kBFloat16 ? nearest_bfloat16(wide) : nearest_float16(wide);
  }
  if (to == DType::kBool) return builder.compare(Relation::kNotEqual, x, like(x, 0));
  if (from == DType::kBool) return select(x, builder.number(type, 1), builder.number(type, 0));
  if (is_float(from) == is_float(to)) return builder.convert(x, type.element);
  if ((from == DType::kInt64 || to == DType::kInt64) && type.lanes > 1) return {};
  return is_float(to) ? builder.convert(x, type.element) : saturated(x, type.element);
}

}  // namespace

Access access_of(DType dtype) {
  if (dtype == DType::kBFloat16) return Access::kBFloat16;
  if (dtype == DType::kFloat16) return Access::kFloat16;
  return dtype == DType::kBool ? Access::kBools : Access::kAdjacent;
}

Element element_of(DType dtype) {
  switch (ir::widened(dtype)) {
    case DType::kBool:
    case DType::kInt32:
      return Element::kInt32;
    case DType::kInt64:
      return Element::kInt64;
    case DType::kFloat32:
      return Element::kFloat32;
    case DType::kFloat64:
      return Element::kFloat64;
    default:
      ir::refuse_dtype(dtype);
  }
}

Value elementwise(ir::OpKind kind, std::span<const Value> operands, DType operand, DType result) {
  const Value a = operands.front();
  const Value b = operands.back();
  Builder& builder = *a.builder;
  if (kind == kAsType) return as_type(a, operand, result);
  if (kind == kBitcast) return a.as(element_of(result));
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
