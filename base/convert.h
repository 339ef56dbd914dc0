#pragma once

#include <limits>
#include <type_traits>

#include "base/array.h"

namespace refluent::ir {

/// One element of `astype`. C++ leaves a float outside an integer's range undefined, so this saturates.
template <typename To, typename From>
constexpr To convert(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert<To, float>(value);
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<double>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value >= static_cast<From>(Limits::min())) return static_cast<To>(value);
    return value < 0 ? Limits::min() : 0;
  } else {
    return static_cast<To>(value);
  }
}

/// Whether a type of integers or bools can hold every element of an array of such.
inline bool holds(DType dtype, const Array& array) {
  const Array converted = array.astype(dtype);
  if (converted.astype(array.dtype()) != array) return false;
  if (is_unsigned(dtype) == is_unsigned(array.dtype())) return true;
  const Array with_signs = (is_unsigned(dtype) ? array : converted).astype(DType::kInt64);
  return std::ranges::none_of(with_signs.values<int64_t>(), [](int64_t element) { return element < 0; });
}

}  // namespace refluent::ir
