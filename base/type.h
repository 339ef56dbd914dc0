#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace refluent {

/// An element type. Program files spell types by name, so more can be added.
enum class DType : uint8_t { kBool, kInt32, kInt64, kFloat32, kFloat64 };

/// Sizes by axis. In a variable's shape, `kUnknown` is a size that only a run decides.
using Shape = std::vector<int64_t>;
inline constexpr int64_t kUnknown = -1;
inline constexpr size_t kMaxRank = 12;

constexpr bool is_float(DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kFloat64; }
constexpr bool is_integer(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }

/// Bytes in one element.
constexpr size_t size_of(DType dtype) {
  if (dtype == DType::kBool) return 1;
  return dtype == DType::kInt32 || dtype == DType::kFloat32 ? 4 : 8;
}

template <typename T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return DType::kInt32;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return DType::kInt64;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::kFloat32;
  } else {
    static_assert(std::is_same_v<T, double>, "elements are bool, int32_t, int64_t, float or double");
    return DType::kFloat64;
  }
}

/// Calls `function` with a zero of the C++ type that `dtype` stands for.
template <typename Function>
decltype(auto) dispatch(DType dtype, Function&& function) {
  if (dtype == DType::kFloat32) return function(float{});
  if (dtype == DType::kFloat64) return function(double{});
  if (dtype == DType::kInt64) return function(int64_t{});
  if (dtype == DType::kInt32) return function(int32_t{});
  return function(bool{});
}

/// "float32", and back.
std::string to_string(DType dtype);
DType parse_dtype(std::string_view name);

/// "[8, ?, 10]".
std::string to_string(const Shape& shape);

/// The product of known sizes. It is an error if one is negative, or if the bytes would overflow.
int64_t element_count(const Shape& shape);

}  // namespace refluent
