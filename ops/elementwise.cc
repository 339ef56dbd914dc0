#include "ops/elementwise.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "ops/narrow.h"
#include "ops/support.h"
#include "program/weak_types.h"

namespace refluent {

namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

DType default_type(Number number) {
  if (std::holds_alternative<bool>(number)) return DType::kBool;
  return std::holds_alternative<int64_t>(number) ? DType::kInt64 : DType::kFloat32;
}

struct Pair {
  Variable a;
  Variable b;
};

Pair both_as(Promotion type, const Operand& x1, const Operand& x2) {
  const Program program = program_of({x1, x2});
  return {cast(program, x1, type), cast(program, x2, type)};
}

Promotion type_of(const Operand& x1, const Operand& x2) { return promotion(program_of({x1, x2}), {x1, x2}); }

Promotion numeric_type_of(const Operand& x1, const Operand& x2) {
  const Promotion type = type_of(x1, x2);
  numeric(type.dtype);
  return type;
}

Promotion float_type_of(const Operand& x1, const Operand& x2) {
  return float_promotion(program_of({x1, x2}), {x1, x2});
}

Pair both_as_floats(const Operand& x1, const Operand& x2) { return both_as(float_type_of(x1, x2), x1, x2); }

/// Does arithmetic on known sizes at once, so that `shape(x)[1] * 2` is a known size too.
std::optional<Size> fold_sizes(OpKind kind, const Variable& a, const Variable& b) {
  const auto is_known_size = [](const Variable& x) {
    const Array* constant = x.dtype() == DType::kInt64 && x.rank() == 0 ? constant_of(x) : nullptr;
    return constant != nullptr && std::in_range<int32_t>(constant->item<int64_t>());  // So nothing overflows.
  };
  if (!is_known_size(a) || !is_known_size(b)) return std::nullopt;
  if (kind == OpKind::kAdd) return Size(a) + Size(b);
  if (kind == OpKind::kSubtract) return Size(a) - Size(b);
  if (kind == OpKind::kMultiply) return Size(a) * Size(b);
  if (kind == OpKind::kFloorDivide && Size(b).known() != 0) return Size(a) / Size(b);
  return std::nullopt;
}

// A number, or a count, may have more digits or a greater range than the narrow float that it is combined with.
bool needs_float32(OpKind kind, Promotion type, const Operand& x1, const Operand& x2) {
  using enum OpKind;
  const auto is_of_type = [&](const Operand& x) { return !x.number && x.variable.dtype() == type.dtype; };
  const bool compares = kind == kEqual || kind == kNotEqual || kind == kLess || kind == kLessEqual;
  const bool picks = kind == kMaximum || kind == kMinimum || kind == kNextAfter;
  return is_narrow(type.dtype) && !compares && !picks && !(is_of_type(x1) && is_of_type(x2));
}

Variable binary(OpKind kind, Promotion type, const Operand& x1, const Operand& x2) {
  if (needs_float32(kind, type, x1, x2)) return cast(binary(kind, {DType::kFloat32, type.weak}, x1, x2), type.dtype);
  const auto [a, b] = both_as(type, x1, x2);
  if (const std::optional<Size> size = fold_sizes(kind, a, b)) return size->in(a.program());
  return emit(kind, {a, b});
}

// Each family of ops differs only in the element type that it computes in.

Variable numeric_op(std::string_view name, OpKind kind, const Input& x) {
  const Site site(name, x.location);
  numeric(x.dtype());
  return emit(kind, {x});
}

Variable float_op(std::string_view name, OpKind kind, const Input& x) {
  const Site site(name, x.location);
  return emit(kind, {to_float(x)});
}

Variable rounding_op(std::string_view name, OpKind kind, const Input& x) {
  const Site site(name, x.location);
  return emit(is_float(x.dtype()) ? kind : OpKind::kIdentity, {x});
}

Variable numeric_op(std::string_view name, OpKind kind, const Operand& x1, const Operand& x2) {
  const Site site(name, x1.location);
  return binary(kind, numeric_type_of(x1, x2), x1, x2);
}

Variable float_op(std::string_view name, OpKind kind, const Operand& x1, const Operand& x2) {
  const Site site(name, x1.location);
  return binary(kind, float_type_of(x1, x2), x1, x2);
}

Variable promoting_op(std::string_view name, OpKind kind, const Operand& x1, const Operand& x2) {
  const Site site(name, x1.location);
  return binary(kind, type_of(x1, x2), x1, x2);
}

Variable comparison_op(std::string_view name, OpKind kind, const Operand& x1, const Operand& x2) {
  const Site site(name, x1.location);
  return binary(kind, comparison_promotion(program_of({x1, x2}), {x1, x2}), x1, x2);
}

Variable logical_op(std::string_view name, OpKind kind, const Operand& x1, const Operand& x2) {
  const Site site(name, x1.location);
  const auto truth = [](const Operand& x) { return x.number ? Operand(to_double(*x.number) != 0) : x; };
  return binary(kind, {DType::kBool}, truth(x1), truth(x2));
}

/// log(x) / log(base), but exact at the powers of the base, where users go on to round it.
Variable log_to_base(const Variable& x, double base, double log_of_base) {
  if (is_narrow(x.dtype())) return cast(log_to_base(at_least_float32(x), base, log_of_base), x.dtype());
  const Variable y = log(x) / log_of_base;
  const Variable estimate = stop_gradient(y);
  const Variable nearest = round(estimate);
  return y + where(isfinite(nearest) & (pow(base, nearest) == x), nearest - estimate, 0);
}

/// `bound` where it is `passed` or is NaN, and `x` elsewhere.
Variable limited(const Variable& x, const Operand& bound, const Variable& passed) {
  if (bound.number && !std::isnan(to_double(*bound.number))) return where(passed, bound, x);
  return where(passed | isnan(cast(x.program(), bound, x.dtype())), bound, x);
}

}  // namespace

DType result_type(const std::vector<Operand>& operands) {
  // Each group gives way to the one before it, unless it is of a higher kind.
  DType of_typed = DType::kBool;
  DType of_weak = DType::kBool;
  DType of_numbers = DType::kBool;
  for (const Operand& operand : operands) {
    if (operand.number) {
      of_numbers = ir::promote(of_numbers, default_type(*operand.number));
    } else {
      DType& highest = ir::is_weak(operand.variable) ? of_weak : of_typed;
      highest = ir::promote(highest, operand.variable.dtype());
    }
  }
  const auto kind = [](DType dtype) { return ir::traits_of(dtype).kind; };
  const DType dtype = std::ranges::max({of_typed, of_weak, of_numbers}, {}, kind);
  const auto variable = std::ranges::find_if(operands, [](const Operand& operand) { return !operand.number; });
  const bool has_no_float = is_float(dtype) && !is_float(of_typed) && !is_float(of_weak);
  return has_no_float && variable != operands.end() ? variable->variable.program().default_dtype() : dtype;
}

Variable astype(const Input& x, DType dtype) {
  const Site site("astype", x.location);
  return x.dtype() == dtype && !ir::is_weak(x) ? identity(x) : ir::convert(x, dtype);
}

Variable bitcast(const Input& x, DType dtype) {
  const Site site("bitcast", x.location);
  // A weak float must settle on its type first.
  return emit(OpKind::kBitcast, {ir::is_weak(x) ? astype(x, x.dtype()) : Variable(x)}, {{"dtype", to_string(dtype)}});
}

Variable identity(const Input& x) {
  const Site site("identity", x.location);
  return emit(OpKind::kIdentity, {x});
}

Variable stop_gradient(const Input& x) {
  const Site site("stop_gradient", x.location);
  return emit(OpKind::kStopGradient, {x});
}

Variable forbid_gradient(const Input& x, const std::string& reason) {
  const Site site("forbid_gradient", x.location);
  return emit(OpKind::kIdentity, {x}, {{"refusal", reason}});
}

Variable check(const Input& x, const Input& condition, const std::string& message) {
  const Site site("check", x.location);
  return emit(OpKind::kCheck, {x, condition}, {{"message", message}});
}

Variable positive(const Input& x) { return numeric_op("positive", OpKind::kIdentity, x); }
Variable negative(const Input& x) { return numeric_op("negative", OpKind::kNegative, x); }
Variable abs(const Input& x) { return numeric_op("abs", OpKind::kAbs, x); }
Variable sign(const Input& x) { return numeric_op("sign", OpKind::kSign, x); }
Variable relu(const Input& x) { return numeric_op("relu", OpKind::kRelu, x); }

Variable floor(const Input& x) { return rounding_op("floor", OpKind::kFloor, x); }
Variable ceil(const Input& x) { return rounding_op("ceil", OpKind::kCeil, x); }
Variable round(const Input& x) { return rounding_op("round", OpKind::kRound, x); }
Variable trunc(const Input& x) { return rounding_op("trunc", OpKind::kTrunc, x); }

#define REFLUENT_DEFINE(kind, name, description) \
  Variable name(const Input& x) { return float_op(#name, OpKind::kind, x); }
REFLUENT_FLOAT_FUNCTIONS(REFLUENT_DEFINE)
#undef REFLUENT_DEFINE

Variable signbit(const Input& x) { return float_op("signbit", OpKind::kSignBit, x); }

Variable square(const Input& x) {
  const Site site("square", x.location);
  return x * x;
}

Variable reciprocal(const Input& x) {
  const Site site("reciprocal", x.location);
  return 1 / x;
}

Variable log2(const Input& x) {
  const Site site("log2", x.location);
  return log_to_base(x, 2, std::numbers::ln2);
}

Variable log10(const Input& x) {
  const Site site("log10", x.location);
  return log_to_base(x, 10, std::numbers::ln10);
}

Variable isfinite(const Input& x) {
  const Site site("isfinite", x.location);
  return abs(to_float(x)) < kInfinity;
}

Variable isinf(const Input& x) {
  const Site site("isinf", x.location);
  return abs(to_float(x)) == kInfinity;
}

Variable isnan(const Input& x) {
  const Site site("isnan", x.location);
  return not_equal(x, x);
}

Variable logical_not(const Input& x) {
  const Site site("logical_not", x.location);
  return emit(OpKind::kInvert, {cast(x, DType::kBool)});
}

Variable bitwise_invert(const Input& x) {
  const Site site("bitwise_invert", x.location);
  return emit(OpKind::kInvert, {x});
}

Variable subtract(const Operand& x1, const Operand& x2) { return numeric_op("subtract", OpKind::kSubtract, x1, x2); }
Variable floor_divide(const Operand& x1, const Operand& x2) {
  return numeric_op("floor_divide", OpKind::kFloorDivide, x1, x2);
}
Variable remainder(const Operand& x1, const Operand& x2) { return numeric_op("remainder", OpKind::kRemainder, x1, x2); }
Variable bitwise_left_shift(const Operand& x1, const Operand& x2) {
  return numeric_op("bitwise_left_shift", OpKind::kShiftLeft, x1, x2);
}
Variable bitwise_right_shift(const Operand& x1, const Operand& x2) {
  return numeric_op("bitwise_right_shift", OpKind::kShiftRight, x1, x2);
}

Variable divide(const Operand& x1, const Operand& x2) { return float_op("divide", OpKind::kDivide, x1, x2); }
Variable atan2(const Operand& x1, const Operand& x2) { return float_op("atan2", OpKind::kAtan2, x1, x2); }
Variable nextafter(const Operand& x1, const Operand& x2) { return float_op("nextafter", OpKind::kNextAfter, x1, x2); }

Variable maximum(const Operand& x1, const Operand& x2) { return promoting_op("maximum", OpKind::kMaximum, x1, x2); }
Variable minimum(const Operand& x1, const Operand& x2) { return promoting_op("minimum", OpKind::kMinimum, x1, x2); }
Variable bitwise_and(const Operand& x1, const Operand& x2) { return promoting_op("bitwise_and", OpKind::kAnd, x1, x2); }
Variable bitwise_or(const Operand& x1, const Operand& x2) { return promoting_op("bitwise_or", OpKind::kOr, x1, x2); }
Variable bitwise_xor(const Operand& x1, const Operand& x2) { return promoting_op("bitwise_xor", OpKind::kXor, x1, x2); }

Variable logical_and(const Operand& x1, const Operand& x2) { return logical_op("logical_and", OpKind::kAnd, x1, x2); }
Variable logical_or(const Operand& x1, const Operand& x2) { return logical_op("logical_or", OpKind::kOr, x1, x2); }
Variable logical_xor(const Operand& x1, const Operand& x2) { return logical_op("logical_xor", OpKind::kXor, x1, x2); }

Variable equal(const Operand& x1, const Operand& x2) { return comparison_op("equal", OpKind::kEqual, x1, x2); }
Variable not_equal(const Operand& x1, const Operand& x2) {
  return comparison_op("not_equal", OpKind::kNotEqual, x1, x2);
}
Variable less(const Operand& x1, const Operand& x2) { return comparison_op("less", OpKind::kLess, x1, x2); }
Variable less_equal(const Operand& x1, const Operand& x2) {
  return comparison_op("less_equal", OpKind::kLessEqual, x1, x2);
}

Variable greater(const Operand& x1, const Operand& x2) { return comparison_op("greater", OpKind::kLess, x2, x1); }
Variable greater_equal(const Operand& x1, const Operand& x2) {
  return comparison_op("greater_equal", OpKind::kLessEqual, x2, x1);
}

Variable add(const Operand& x1, const Operand& x2) {
  const Site site("add", x1.location);
  const Promotion type = type_of(x1, x2);
  return binary(type.dtype == DType::kBool ? OpKind::kOr : OpKind::kAdd, type, x1, x2);
}

Variable multiply(const Operand& x1, const Operand& x2) {
  const Site site("multiply", x1.location);
  const Promotion type = type_of(x1, x2);
  return binary(type.dtype == DType::kBool ? OpKind::kAnd : OpKind::kMultiply, type, x1, x2);
}

Variable pow(const Operand& x1, const Operand& x2) {
  const Site site("pow", x1.location);
  const Promotion type = numeric_type_of(x1, x2);
  if (x2.number && !x1.number) {
    // The commonest exponents are far cheaper this way, and so are their derivatives.
    const Variable base = cast(x1.variable.program(), x1, type);
    const double exponent = to_double(*x2.number);
    if (exponent == 2) return base * base;
    if (exponent == 3) return base * base * base;
    if (exponent == 0.5) return sqrt(base);
    return binary(OpKind::kPow, type, base, x2);
  }
  return binary(OpKind::kPow, type, x1, x2);
}

Variable copysign(const Operand& x1, const Operand& x2) {
  const Site site("copysign", x1.location);
  const auto [a, b] = both_as_floats(x1, x2);
  const Variable magnitude = abs(a);
  return where(signbit(b), -magnitude, magnitude);
}

Variable hypot(const Operand& x1, const Operand& x2) {
  const Site site("hypot", x1.location);
  const auto [a, b] = both_as_floats(x1, x2);
  const Variable infinite = isinf(a) | isinf(b);
  const Variable regular = (!infinite) & ((a != 0) | (b != 0));
  const Variable x = where(regular, a, 1);
  const Variable y = where(regular, b, 1);
  const Variable x0 = stop_gradient(x);
  const Variable y0 = stop_gradient(y);
  const Variable scale = maximum(abs(x0), abs(y0));  // It keeps the squares within range.
  const Variable radius = sqrt(square(x0 / scale) + square(y0 / scale));
  const Variable cosine = x0 / scale / radius;
  const Variable sine = y0 / scale / radius;
  // The same function in axes that are turned to point at (x0, y0), where `across` is exactly 0. Each derivative is
  // then a single product of the cosine, the sine and a power of the length, so none cancels or leaves the range.
  const Variable radial = (scale * radius) + (((x - x0) * cosine) + ((y - y0) * sine));
  const Variable across = ((y - y0) * cosine) - ((x - x0) * sine);
  const Variable tangent = across / radial;
  const Variable length = radial + (across * (tangent / (1 + sqrt(1 + square(tangent)))));
  return where(regular, length, where(isinf(a), abs(a), 0) + where(isinf(b), abs(b), 0));
}

Variable logaddexp(const Operand& x1, const Operand& x2) {
  const Site site("logaddexp", x1.location);
  const auto [a, b] = both_as_floats(x1, x2);
  // Either order is the same smooth function, so choosing by `where` leaves no kink at a == b. `maximum` would.
  const Variable a_is_larger = a > b;
  const Variable larger = where(a_is_larger, a, b);
  const Variable smaller = where(a_is_larger, b, a);
  return larger + log1p(exp(where(isinf(a) & (a == b), 0, smaller - larger)));
}

Variable clip(const Input& x, const ClipOptions& options) {
  const Site site("clip", x.location);
  Variable result = cast(x.program(), x, promotion(x.program(), {x, options.min.value_or(x), options.max.value_or(x)}));
  if (options.min) result = limited(result, *options.min, result < *options.min);
  if (options.max) result = limited(result, *options.max, result > *options.max);
  return fresh(result, x);
}

Variable where(const Input& condition, const Operand& x1, const Operand& x2) {
  const Site site("where", condition.location);
  if (condition.dtype() != DType::kBool) {
    refuse("the condition must be bool, not " + type_text(condition) + ". Compare it with something, such as 0");
  }
  const Program program = condition.program();
  const Promotion type = promotion(program, {x1, x2});
  return emit(OpKind::kWhere, {condition, cast(program, x1, type), cast(program, x2, type)});
}

}  // namespace refluent
