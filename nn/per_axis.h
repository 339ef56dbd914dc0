#pragma once

#include <concepts>
#include <initializer_list>
#include <type_traits>
#include <utility>
#include <vector>

namespace refluent::nn {

/// One value for every spatial axis, as in `.stride = 2`, or one for each, as in `.stride = {2, 1}`.
template <typename T>
struct PerAxis {
  PerAxis() = default;
  template <std::convertible_to<T> U>
    requires(std::is_floating_point_v<T> || !std::is_floating_point_v<U>)
  PerAxis(const U& every) : values(1, static_cast<T>(every)) {}
  PerAxis(std::initializer_list<T> each) : values(each) {}
  PerAxis(std::vector<T> each) : values(std::move(each)) {}

  std::vector<T> values;
};

}  // namespace refluent::nn
