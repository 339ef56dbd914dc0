#pragma once

#include <functional>
#include <type_traits>
#include <utility>

#include "base/array.h"

namespace refluent {

/// How a parameter gets its first value, as the program file stores it.
struct InitialValue {
  enum class Kind : uint8_t { kArray, kUniform, kNormal };

  Kind kind = Kind::kArray;
  Array array;        // kArray: the whole value, or a scalar that fills it.
  double first = 0;   // The lower bound, or the mean.
  double second = 0;  // The upper bound, or the standard deviation.

  bool operator==(const InitialValue&) const = default;
};

/// A number, an array, or a rule such as `init::xavier_uniform()` that depends on the parameter's shape.
struct Initializer {
  Initializer() = default;
  Initializer(const Array& array) : for_shape([array](const Shape&) { return InitialValue{.array = array}; }) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Initializer(T number)
      : Initializer(Array::scalar<std::conditional_t<std::is_floating_point_v<T>, double, int64_t>>(number)) {}
  explicit Initializer(std::function<InitialValue(const Shape&)> rule) : for_shape(std::move(rule)) {}

  /// Empty for the default: Xavier uniform for a float matrix or filter, and zeros for anything else.
  std::function<InitialValue(const Shape&)> for_shape;
};

}  // namespace refluent
