// Ops on each element. Operands broadcast, and their types are promoted: docs/ops.md has the table.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "program/variable.h"

namespace refluent {

/// The type that arithmetic on these operands gives. A number takes the type of a variable of its own kind or higher,
/// and so does a float that was given no type.
DType result_type(const std::vector<Operand>& operands);

/// Converts each element. A float becomes an integer by truncation, saturating at the type's limits.
Variable astype(const Input& x, DType dtype);
/// The same bits, read as another type of their size. No gradient passes.
Variable bitcast(const Input& x, DType dtype);

/// The same elements as a new value, whose gradient is its own.
Variable identity(const Input& x);
/// The same elements, treated as a constant by every gradient.
Variable stop_gradient(const Input& x);
/// The same elements, but a derivative through them is refused with `reason`.
Variable forbid_gradient(const Input& x, const std::string& reason);
/// `x`, but a run that computes it fails with `message` unless every element of `condition` is true.
Variable check(const Input& x, const Input& condition, const std::string& message);

/// These keep the type of a float or an integer. `abs` and `relu` have slope 0 at 0.
Variable positive(const Input& x);
Variable negative(const Input& x);
Variable abs(const Input& x);
Variable sign(const Input& x);
Variable square(const Input& x);
Variable relu(const Input& x);

/// These round a float, and leave an integer as it is. `round` takes halves to the even neighbour.
Variable floor(const Input& x);
Variable ceil(const Input& x);
Variable round(const Input& x);
Variable trunc(const Input& x);

/// An integer or a bool becomes a float with no type of its own.
Variable reciprocal(const Input& x);
Variable sqrt(const Input& x);
Variable exp(const Input& x);
Variable expm1(const Input& x);
Variable log(const Input& x);
Variable log1p(const Input& x);
Variable log2(const Input& x);
Variable log10(const Input& x);
Variable sin(const Input& x);
Variable cos(const Input& x);
Variable tan(const Input& x);
Variable asin(const Input& x);
Variable acos(const Input& x);
Variable atan(const Input& x);
Variable sinh(const Input& x);
Variable cosh(const Input& x);
Variable tanh(const Input& x);
Variable asinh(const Input& x);
Variable acosh(const Input& x);
Variable atanh(const Input& x);
Variable erf(const Input& x);
Variable erfc(const Input& x);
Variable sigmoid(const Input& x);

/// Tests of each element.
Variable isfinite(const Input& x);
Variable isinf(const Input& x);
Variable isnan(const Input& x);
Variable signbit(const Input& x);

/// Integers wrap around, and an integer divided by zero is zero. A remainder has the sign of the divisor.
Variable add(const Operand& x1, const Operand& x2);
Variable subtract(const Operand& x1, const Operand& x2);
Variable multiply(const Operand& x1, const Operand& x2);
Variable floor_divide(const Operand& x1, const Operand& x2);
Variable remainder(const Operand& x1, const Operand& x2);
Variable pow(const Operand& x1, const Operand& x2);

/// These give a float for two integers. `hypot` has gradient 0 at the origin.
Variable divide(const Operand& x1, const Operand& x2);
Variable atan2(const Operand& x1, const Operand& x2);
Variable copysign(const Operand& x1, const Operand& x2);
Variable hypot(const Operand& x1, const Operand& x2);
Variable logaddexp(const Operand& x1, const Operand& x2);
Variable nextafter(const Operand& x1, const Operand& x2);

/// NaN wins, and ties share the gradient equally.
Variable maximum(const Operand& x1, const Operand& x2);
Variable minimum(const Operand& x1, const Operand& x2);

struct ClipOptions {
  std::optional<Operand> min = std::nullopt;
  std::optional<Operand> max = std::nullopt;
};

/// Limits `x` to [min, max]. An element that equals a bound keeps its whole gradient.
Variable clip(const Input& x, const ClipOptions& options);

/// `x1` where the bool `condition` holds, and `x2` elsewhere. A NaN that elementwise ops make on the side that is not
/// selected stays out of the gradient.
Variable where(const Input& condition, const Operand& x1, const Operand& x2);

/// Comparisons, which give bools.
Variable equal(const Operand& x1, const Operand& x2);
Variable not_equal(const Operand& x1, const Operand& x2);
Variable less(const Operand& x1, const Operand& x2);
Variable less_equal(const Operand& x1, const Operand& x2);
Variable greater(const Operand& x1, const Operand& x2);
Variable greater_equal(const Operand& x1, const Operand& x2);

/// These give bools, and take anything but zero as true.
Variable logical_not(const Input& x);
Variable logical_and(const Operand& x1, const Operand& x2);
Variable logical_or(const Operand& x1, const Operand& x2);
Variable logical_xor(const Operand& x1, const Operand& x2);

/// On integers or bools; shifts on integers only.
Variable bitwise_invert(const Input& x);
Variable bitwise_and(const Operand& x1, const Operand& x2);
Variable bitwise_or(const Operand& x1, const Operand& x2);
Variable bitwise_xor(const Operand& x1, const Operand& x2);
Variable bitwise_left_shift(const Operand& x1, const Operand& x2);
Variable bitwise_right_shift(const Operand& x1, const Operand& x2);

/// Operators mean what they do in NumPy: `/` is true division, and `%` has the sign of the divisor.
inline Variable operator+(const Input& x) { return positive(x); }
inline Variable operator-(const Input& x) { return negative(x); }
inline Variable operator~(const Input& x) { return bitwise_invert(x); }
inline Variable operator!(const Input& x) { return logical_not(x); }
inline Variable operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Variable operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline Variable operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline Variable operator/(const Operand& a, const Operand& b) { return divide(a, b); }
inline Variable operator%(const Operand& a, const Operand& b) { return remainder(a, b); }
inline Variable operator&(const Operand& a, const Operand& b) { return bitwise_and(a, b); }
inline Variable operator|(const Operand& a, const Operand& b) { return bitwise_or(a, b); }
inline Variable operator^(const Operand& a, const Operand& b) { return bitwise_xor(a, b); }
inline Variable operator<<(const Operand& a, const Operand& b) { return bitwise_left_shift(a, b); }
inline Variable operator>>(const Operand& a, const Operand& b) { return bitwise_right_shift(a, b); }
inline Variable operator==(const Operand& a, const Operand& b) { return equal(a, b); }
inline Variable operator!=(const Operand& a, const Operand& b) { return not_equal(a, b); }
inline Variable operator<(const Operand& a, const Operand& b) { return less(a, b); }
inline Variable operator<=(const Operand& a, const Operand& b) { return less_equal(a, b); }
inline Variable operator>(const Operand& a, const Operand& b) { return greater(a, b); }
inline Variable operator>=(const Operand& a, const Operand& b) { return greater_equal(a, b); }

/// These point `a` at a new value. Only `assign` changes a parameter.
inline Variable& operator+=(Variable& a, const Operand& b) { return a = add({a, b.location}, b); }
inline Variable& operator-=(Variable& a, const Operand& b) { return a = subtract({a, b.location}, b); }
inline Variable& operator*=(Variable& a, const Operand& b) { return a = multiply({a, b.location}, b); }
inline Variable& operator/=(Variable& a, const Operand& b) { return a = divide({a, b.location}, b); }

}  // namespace refluent
