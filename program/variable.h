#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <source_location>
#include <string>
#include <variant>
#include <vector>

#include "base/type.h"

namespace refluent {

namespace ir {
class Graph;
struct Value;
struct Access;
}  // namespace ir

class Program;
class Size;

/// The caller's place in the source, which each op records for error messages.
using Location = std::source_location;

/// A value in a program. It has a type, but no elements until the program runs.
class Variable {
 public:
  /// A variable that stands for nothing: `valid()` is false, and any other use is an error.
  Variable() = default;

  bool valid() const { return value_ != nullptr; }
  /// For a float that was given no type, the one that it has when it is fetched alone.
  DType dtype() const;
  /// Holds `kUnknown` for a size that only a run decides.
  const Shape& shape() const;
  int rank() const { return static_cast<int>(shape().size()); }

  /// The size of an axis, counted from the end if negative: a number if known, and an int64 scalar if not.
  Size size(int axis) const;
  std::vector<Size> sizes() const;

  /// The name that fetches this variable: the first it was given, or else one such as "%12".
  std::string name() const;
  /// Gives the variable a name, and returns it.
  Variable named(const std::string& name) const;

  bool is_parameter() const;
  /// Whether `minimize` trains this parameter unless told which to train.
  bool trainable() const;
  void set_trainable(bool trainable) const;

  Program program() const;

  /// True if both stand for the same value. `==` builds a comparison op instead.
  bool is(const Variable& other) const { return value_ == other.value_; }

 private:
  friend struct ir::Access;

  std::shared_ptr<ir::Graph> graph_;
  ir::Value* value_ = nullptr;
  // A parameter's variable reads whichever version is newest when an op is built.
  bool follows_assignments_ = false;
};

using Variables = std::vector<Variable>;

/// A variable passed to an op. Its implicit constructor notes the caller's line.
struct Input : Variable {
  Input(const Variable& variable, Location caller = Location::current()) : Variable(variable), location(caller) {}

  Location location;
};

/// A number in an expression. It takes the type of the variable that it meets.
using Number = std::variant<bool, int64_t, double>;

/// A variable or a number passed to an op.
struct Operand {
  Operand(const Variable& value, Location caller = Location::current()) : variable(value), location(caller) {}
  Operand(Number value, Location caller = Location::current()) : number(value), location(caller) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Operand(T value, Location caller = Location::current()) : location(caller) {
    using Wide = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;
    number = static_cast<std::conditional_t<std::is_same_v<T, bool>, bool, Wide>>(value);
  }

  Variable variable;  // Not valid if this is a number.
  std::optional<Number> number;
  Location location;
};

/// A size, bound or length: a number, or an integer scalar that a run computes. Arithmetic on known sizes
/// builds no op.
class Size {
 public:
  template <std::integral T>
  Size(T number) : number_(static_cast<int64_t>(number)) {}
  Size(const Variable& scalar);

  /// The number, if it is known while the program is built.
  std::optional<int64_t> known() const { return scalar_.valid() ? std::nullopt : std::optional(number_); }
  /// The int64 scalar, which is valid only if the size is not known.
  const Variable& scalar() const { return scalar_; }
  /// The size as an int64 scalar of `program`, known or not.
  Variable in(const Program& program) const;

  friend Size operator+(const Size& a, const Size& b) { return combine(a, '+', b); }
  friend Size operator-(const Size& a, const Size& b) { return combine(a, '-', b); }
  friend Size operator*(const Size& a, const Size& b) { return combine(a, '*', b); }
  /// Rounds down.
  friend Size operator/(const Size& a, const Size& b) { return combine(a, '/', b); }
  static Size min(const Size& a, const Size& b) { return combine(a, '<', b); }
  static Size max(const Size& a, const Size& b) { return combine(a, '>', b); }

 private:
  static Size combine(const Size& a, char operation, const Size& b);

  int64_t number_ = 0;
  Variable scalar_;
};

using Sizes = std::vector<Size>;

}  // namespace refluent
