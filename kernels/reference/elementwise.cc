#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/convert.h"
#include "base/error.h"
#include "base/narrow.h"
#include "base/random.h"
#include "base/special_functions.h"
#include "graph/op_table.h"
#include "kernels/reference/families.h"

namespace refluent::kernels::reference {
namespace {

using enum ir::OpKind;

/// The loop of a lambda that captures nothing, over operands of the given types.
template <typename... Operands, typename Function>
ElementwiseLoop loop(Function /*function*/) {
  return [](std::byte* output, const std::byte* const* operands, int64_t count) {
    [&]<size_t... kPlaces>(std::index_sequence<kPlaces...>) {
      auto* results = reinterpret_cast<std::invoke_result_t<Function, Operands...>*>(output);
      for (int64_t i = 0; i < count; ++i) {
        results[i] = Function{}(reinterpret_cast<const Operands*>(operands[kPlaces])[i]...);
      }
    }(std::index_sequence_for<Operands...>{});
  };
}

template <typename T>
T float_remainder(T a, T b) {
  const T rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(T{0}, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

// Flooring the rounded quotient would not agree with the remainder: 1 / 0.1 rounds up to 10.
template <typename T>
T float_floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = std::fmod(a, b);
  const bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
  const T quotient = ((a - rest) / b) - static_cast<T>(rounded_up);
  if (quotient == 0) return std::copysign(T{0}, a / b);
  const T whole = std::floor(quotient);
  return quotient - whole > T{0.5} ? whole + 1 : whole;
}

template <typename T>
T sigmoid(T x) {
  const double small = std::exp(-std::abs(static_cast<double>(x)));
  return static_cast<T>((x < 0 ? small : 1) / (1 + small));
}

// Plain lgamma writes the sign to a global, which threads would share.
double log_gamma(double x) {
  int sign = 0;
  return ::lgamma_r(x, &sign);
}

template <typename T>
ElementwiseLoop float_loop(ir::OpKind kind) {
  // clang-format off
  switch (kind) {
    case kNegative: return loop<T>([](T x) { return -x; });
    case kAbs: return loop<T>([](T x) { return std::abs(x); });
    case kSign: return loop<T>([](T x) { return x == 0 || std::isnan(x) ? std::abs(x) : std::copysign(T{1}, x); });
    case kRelu: return loop<T>([](T x) { return x <= 0 ? T{0} : x; });
    case kExp: return loop<T>([](T x) { return std::exp(x); });
    case kExpm1: return loop<T>([](T x) { return std::expm1(x); });
    case kLog: return loop<T>([](T x) { return std::log(x); });
    case kLog1p: return loop<T>([](T x) { return std::log1p(x); });
    case kSqrt: return loop<T>([](T x) { return std::sqrt(x); });
    case kSin: return loop<T>([](T x) { return std::sin(x); });
    case kCos: return loop<T>([](T x) { return std::cos(x); });
    case kTan: return loop<T>([](T x) { return std::tan(x); });
    case kAsin: return loop<T>([](T x) { return std::asin(x); });
    case kAcos: return loop<T>([](T x) { return std::acos(x); });
    case kAtan: return loop<T>([](T x) { return std::atan(x); });
    case kSinh: return loop<T>([](T x) { return std::sinh(x); });
    case kCosh: return loop<T>([](T x) { return std::cosh(x); });
    case kTanh: return loop<T>([](T x) { return std::tanh(x); });
    case kAsinh: return loop<T>([](T x) { return std::asinh(x); });
    case kAcosh: return loop<T>([](T x) { return std::acosh(x); });
    case kAtanh: return loop<T>([](T x) { return std::atanh(x); });
    case kErf: return loop<T>([](T x) { return std::erf(x); });
    case kErfc: return loop<T>([](T x) { return std::erfc(x); });
    case kSigmoid: return loop<T>([](T x) { return sigmoid(x); });
    case kGammaLn: return loop<T>([](T x) -> T { return log_gamma(x); });
    case kErfInv: return loop<T>([](T x) -> T { return ir::inverse_erf(x); });
    case kErfcInv: return loop<T>([](T x) -> T { return ir::inverse_erfc(x); });
    case kFloor: return loop<T>([](T x) { return std::floor(x); });
    case kCeil: return loop<T>([](T x) { return std::ceil(x); });
    case kRound: return loop<T>([](T x) { return std::rint(x); });
    case kTrunc: return loop<T>([](T x) { return std::trunc(x); });
    case kSignBit: return loop<T>([](T x) { return std::signbit(x); });
    case kAdd: return loop<T, T>([](T a, T b) { return a + b; });
    case kSubtract: return loop<T, T>([](T a, T b) { return a - b; });
    case kMultiply: return loop<T, T>([](T a, T b) { return a * b; });
    case kDivide: return loop<T, T>([](T a, T b) { return a / b; });
    case kFloorDivide: return loop<T, T>([](T a, T b) { return float_floor_divide(a, b); });
    case kRemainder: return loop<T, T>([](T a, T b) { return float_remainder(a, b); });
    case kPow: return loop<T, T>([](T a, T b) { return std::pow(a, b); });
    case kAtan2: return loop<T, T>([](T a, T b) { return std::atan2(a, b); });
    case kNextAfter: return loop<T, T>([](T a, T b) { return std::nextafter(a, b); });
    case kPolygamma: return loop<T, T>([](T order, T x) -> T { return ir::polygamma(order, x); });
    default: return nullptr;
  }
  // clang-format on
}

/// An integer whose arithmetic wraps around.
uint64_t bits(int64_t value) { return static_cast<uint64_t>(value); }

int64_t negate(int64_t value) { return static_cast<int64_t>(0 - bits(value)); }

int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return negate(a);
  return (a / b) - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

uint64_t remainder(int64_t a, int64_t b) { return b == 0 ? 0 : bits(a) - (bits(floor_divide(a, b)) * bits(b)); }

uint64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  uint64_t square = bits(base);
  for (uint64_t rest = bits(exponent); rest != 0; rest >>= 1U, square *= square) {
    if (rest % 2 == 1) result *= square;
  }
  return result;
}

template <typename T>
ElementwiseLoop integer_loop(ir::OpKind kind) {
  static constexpr uint64_t kBits = 8 * sizeof(T);
  // clang-format off
  switch (kind) {
    case kNegative: return loop<T>([](T x) -> T { return negate(x); });
    case kAbs: return loop<T>([](T x) -> T { return x < 0 ? negate(x) : x; });
    case kSign: return loop<T>([](T x) -> T { return x < 0 ? -1 : x > 0; });
    case kRelu: return loop<T>([](T x) -> T { return x < 0 ? 0 : x; });
    case kInvert: return loop<T>([](T x) -> T { return ~bits(x); });
    case kAdd: return loop<T, T>([](T a, T b) -> T { return bits(a) + bits(b); });
    case kSubtract: return loop<T, T>([](T a, T b) -> T { return bits(a) - bits(b); });
    case kMultiply: return loop<T, T>([](T a, T b) -> T { return bits(a) * bits(b); });
    case kFloorDivide: return loop<T, T>([](T a, T b) -> T { return floor_divide(a, b); });
    case kRemainder: return loop<T, T>([](T a, T b) -> T { return remainder(a, b); });
    case kPow: return loop<T, T>([](T a, T b) -> T { return power(a, b); });
    case kAnd: return loop<T, T>([](T a, T b) -> T { return bits(a) & bits(b); });
    case kOr: return loop<T, T>([](T a, T b) -> T { return bits(a) | bits(b); });
    case kXor: return loop<T, T>([](T a, T b) -> T { return bits(a) ^ bits(b); });
    case kShiftLeft: return loop<T, T>([](T a, T b) -> T { return bits(b) < kBits ? bits(a) << bits(b) : 0; });
    case kShiftRight: return loop<T, T>([](T a, T b) -> T { return a >> std::min(bits(b), kBits - 1); });
    case kThreefry: return loop<T, T>([](T a, T b) -> T { return ir::threefry(a, b); });
    case kFoldKey: return loop<T, T>([](T a, T b) -> T { return ir::fold_key(a, b); });
    default: return nullptr;
  }
  // clang-format on
}

ElementwiseLoop bool_loop(ir::OpKind kind) {
  // clang-format off
  switch (kind) {
    case kInvert: return loop<bool>([](bool x) { return !x; });
    case kAnd: return loop<bool, bool>([](bool a, bool b) { return a && b; });
    case kOr: return loop<bool, bool>([](bool a, bool b) { return a || b; });
    case kXor: return loop<bool, bool>([](bool a, bool b) { return a != b; });
    default: return nullptr;
  }
  // clang-format on
}

template <typename T>
ElementwiseLoop any_loop(ir::OpKind kind, DType result) {
  if (kind == kAsType) {
    return dispatch(result, []<typename To>(To) { return loop<T>([](T x) { return ir::convert<To>(x); }); });
  }
  if (kind == kBitcast) {
    return [](std::byte* output, const std::byte* const* operands, int64_t count) {
      std::memmove(output, operands[0], count * sizeof(T));
    };
  }
  // clang-format off
  switch (kind) {
    case kMaximum: return loop<T, T>([](T a, T b) { return maximum(a, b); });
    case kMinimum: return loop<T, T>([](T a, T b) { return minimum(a, b); });
    case kEqual: return loop<T, T>([](T a, T b) { return a == b; });
    case kNotEqual: return loop<T, T>([](T a, T b) { return a != b; });
    case kLess: return loop<T, T>([](T a, T b) { return a < b; });
    case kLessEqual: return loop<T, T>([](T a, T b) { return a <= b; });
    case kWhere: return loop<bool, T, T>([](bool condition, T a, T b) { return condition ? a : b; });
    default: break;
  }
  // clang-format on
  if constexpr (std::is_floating_point_v<T>) {
    return float_loop<T>(kind);
  } else if constexpr (std::is_same_v<T, bool>) {
    return bool_loop(kind);
  } else {
    return integer_loop<T>(kind);
  }
}

template <typename From, typename To>
void convert_all(std::byte* output, const std::byte* const* operands, int64_t count) {
  ir::convert_all(reinterpret_cast<const From*>(operands[0]), reinterpret_cast<To*>(output), count);
}

}  // namespace

ElementwiseLoop elementwise_loop(ir::OpKind kind, DType operand, DType result) {
  if (kind == kAsType && operand == DType::kFloat32 && is_narrow(result))
    return result == DType::kBFloat16 ? convert_all<float, BFloat16> : convert_all<float, Float16>;
  if (kind == kAsType && is_narrow(operand) && result == DType::kFloat32)
    return operand == DType::kBFloat16 ? convert_all<BFloat16, float> : convert_all<Float16, float>;
  const ElementwiseLoop found = dispatch(operand, [&]<typename T>(T) { return any_loop<T>(kind, result); });
  if (found == nullptr) throw Error("'" + std::string(ir::info(kind).name) + "' does not take " + to_string(operand));
  return found;
}

void elementwise(const Call& call) {
  std::array<Array, 3> expanded;
  std::array<const std::byte*, 3> operands{};
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    expanded[i] = call.inputs[i];
    if (call.inputs[i].size() != call.output.size()) {
      expanded[i] = Array::uninitialized(call.inputs[i].dtype(), call.output.shape());
      broadcast(call.inputs[i], expanded[i]);
    }
    operands[i] = expanded[i].bytes();
  }
  elementwise_loop(call.kind, call.inputs.back().dtype(), call.output.dtype())(call.output.bytes(), operands.data(),
                                                                               call.output.size());
}

}  // namespace refluent::kernels::reference
