#pragma once

#include <limits>
#include <type_traits>

namespace refluent::ir {

/// One element of `astype`. C++ leaves a float outside an integer's range undefined, so this saturates.
template <typename To, typename From>
constexpr To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    if (value >= static_cast<From>(Limits::min())) return static_cast<To>(value);
    return value < 0 ? Limits::min() : 0;
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace refluent::ir
