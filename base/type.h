#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace refluent {

/// An element type. Program files spell types by name, so more can be added.
enum class DType : uint8_t { kBool, kInt32, kInt64, kFloat32, kFloat64, kUInt32, kUInt64, kBFloat16, kFloat16 };

/// An element of a narrow float type: its 16 bits, of which so many are the exponent's. It computes as a float.
template <int kExponentBits>
struct NarrowFloat {
  NarrowFloat() = default;
  /// Rounds to the nearest, and a half to the even neighbour.
  explicit NarrowFloat(double value);
  operator float() const;

  uint16_t bits;
};
using BFloat16 = NarrowFloat<8>;
using Float16 = NarrowFloat<5>;
extern template struct NarrowFloat<8>;
extern template struct NarrowFloat<5>;

/// Sizes by axis. In a variable's shape, `kUnknown` is a size that only a run decides.
using Shape = std::vector<int64_t>;
inline constexpr int64_t kUnknown = -1;
inline constexpr size_t kMaxRank = 12;

namespace ir {

/// Bools are below integers, which are below floats.
enum class NumberKind : uint8_t { kBool, kInteger, kFloat };

struct DTypeTraits {
  DType dtype;
  std::string_view name;        // As NumPy and files spell it.
  std::string_view short_name;  // As printed programs do.
  NumberKind kind;
  size_t bytes;
  /// The types just above it in the promotion lattice. Itself stands for none.
  std::array<DType, 2> promotes_to;
};

/// All that is known of each element type, in the order of the enum.
inline constexpr auto kDTypes = std::to_array<DTypeTraits>({
    {DType::kBool, "bool", "bool", NumberKind::kBool, 1, {DType::kInt32, DType::kUInt32}},
    {DType::kInt32, "int32", "i32", NumberKind::kInteger, 4, {DType::kInt64, DType::kInt32}},
    {DType::kInt64, "int64", "i64", NumberKind::kInteger, 8, {DType::kBFloat16, DType::kFloat16}},
    {DType::kFloat32, "float32", "f32", NumberKind::kFloat, 4, {DType::kFloat64, DType::kFloat32}},
    {DType::kFloat64, "float64", "f64", NumberKind::kFloat, 8, {DType::kFloat64, DType::kFloat64}},
    {DType::kUInt32, "uint32", "u32", NumberKind::kInteger, 4, {DType::kUInt64, DType::kUInt32}},
    {DType::kUInt64, "uint64", "u64", NumberKind::kInteger, 8, {DType::kInt64, DType::kUInt64}},
    {DType::kBFloat16, "bfloat16", "bf16", NumberKind::kFloat, 2, {DType::kFloat32, DType::kBFloat16}},
    {DType::kFloat16, "float16", "f16", NumberKind::kFloat, 2, {DType::kFloat32, DType::kFloat16}},
});

/// The error for a type that some code has no case for.
[[noreturn]] void refuse_dtype(DType dtype);

constexpr const DTypeTraits& traits_of(DType dtype) {
  if (static_cast<size_t>(dtype) >= kDTypes.size()) refuse_dtype(dtype);
  return kDTypes[static_cast<size_t>(dtype)];
}

/// The least type that both promote to.
DType promote(DType a, DType b);

/// The signed type of the same size, in which kernels hold an unsigned one. Any other is itself.
constexpr DType signed_like(DType dtype) {
  if (dtype == DType::kUInt32) return DType::kInt32;
  return dtype == DType::kUInt64 ? DType::kInt64 : dtype;
}

/// float32 for a narrow type, which is what its arithmetic is done in. Any other is itself.
constexpr DType widened(DType dtype) {
  return dtype == DType::kBFloat16 || dtype == DType::kFloat16 ? DType::kFloat32 : dtype;
}

/// Like `dispatch`, for code that takes float32 and float64 alone.
template <typename Function>
decltype(auto) dispatch_float(DType dtype, Function&& function) {
  if (dtype == DType::kFloat32) return function(float{});
  if (dtype == DType::kFloat64) return function(double{});
  refuse_dtype(dtype);
}

}  // namespace ir

constexpr bool is_float(DType dtype) { return ir::traits_of(dtype).kind == ir::NumberKind::kFloat; }
constexpr bool is_integer(DType dtype) { return ir::traits_of(dtype).kind == ir::NumberKind::kInteger; }
constexpr bool is_unsigned(DType dtype) { return ir::signed_like(dtype) != dtype; }
constexpr bool is_narrow(DType dtype) { return ir::widened(dtype) != dtype; }

/// Bytes in one element.
constexpr size_t size_of(DType dtype) { return ir::traits_of(dtype).bytes; }

template <typename T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_same_v<T, int32_t>) {
    return DType::kInt32;
  } else if constexpr (std::is_same_v<T, int64_t>) {
    return DType::kInt64;
  } else if constexpr (std::is_same_v<T, uint32_t>) {
    return DType::kUInt32;
  } else if constexpr (std::is_same_v<T, uint64_t>) {
    return DType::kUInt64;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return DType::kBFloat16;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return DType::kFloat16;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::kFloat32;
  } else {
    static_assert(std::is_same_v<T, double>, "elements are bool, floats, or integers of 32 or 64 bits");
    return DType::kFloat64;
  }
}

/// Calls `function` with a zero of the C++ type that `dtype` stands for. It refuses unsigned and narrow types.
template <typename Function>
decltype(auto) dispatch(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::kBool:
      return function(bool{});
    case DType::kInt32:
      return function(int32_t{});
    case DType::kInt64:
      return function(int64_t{});
    case DType::kFloat32:
      return function(float{});
    case DType::kFloat64:
      return function(double{});
    default:
      ir::refuse_dtype(dtype);
  }
}

/// Like `dispatch`, with the unsigned and the narrow types too.
template <typename Function>
decltype(auto) dispatch_any(DType dtype, Function&& function) {
  if (dtype == DType::kUInt32) return function(uint32_t{});
  if (dtype == DType::kUInt64) return function(uint64_t{});
  if (dtype == DType::kBFloat16) return function(BFloat16{});
  if (dtype == DType::kFloat16) return function(Float16{});
  return dispatch(dtype, function);
}

/// Lets {fmt} print a narrow element.
template <int kExponentBits>
float format_as(NarrowFloat<kExponentBits> value) {
  return value;
}

/// "float32", and back.
std::string to_string(DType dtype);
DType parse_dtype(std::string_view name);

/// "[8, ?, 10]".
std::string to_string(const Shape& shape);

/// The product of known sizes. It is an error if one is negative, or if the bytes would overflow.
int64_t element_count(const Shape& shape);

}  // namespace refluent
