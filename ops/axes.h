#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <vector>

namespace refluent {

/// One axis, several, or by default all of them. A negative axis counts from the end.
class Axes {
 public:
  Axes() = default;
  template <std::integral T>
  Axes(T axis) : Axes({static_cast<int64_t>(axis)}) {}
  Axes(std::initializer_list<int64_t> axes) : listed_(std::vector<int64_t>(axes)) {}
  /// An empty vector means no axes at all.
  template <std::integral T>
  Axes(const std::vector<T>& axes) : listed_(std::vector<int64_t>(axes.begin(), axes.end())) {}

  bool is_all() const { return !listed_.has_value(); }
  /// The axes of an array of this rank, from 0 up and in the order given. It is an error if one is missing or repeated.
  std::vector<int64_t> resolve(int rank) const;
  /// How many were given: 0 for the default.
  int count() const { return listed_ ? static_cast<int>(listed_->size()) : 0; }

 private:
  std::optional<std::vector<int64_t>> listed_;
};

}  // namespace refluent
