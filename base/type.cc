#include "base/type.h"

#include <array>

#include "base/messages.h"

namespace refluent {
namespace {

constexpr std::array<std::string_view, 5> kNames = {"bool", "int32", "int64", "float32", "float64"};

// Far beyond any memory, yet small enough that byte offsets and their sums never overflow.
constexpr int64_t kMaxElements = int64_t{1} << 56U;

}  // namespace

std::string to_string(DType dtype) { return std::string(kNames.at(static_cast<size_t>(dtype))); }

DType parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return static_cast<DType>(i);
  }
  ir::fail("'{}' is not an element type: use float32, float64, int32, int64 or bool", name);
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) {
    text += (text.empty() ? "" : ", ") + (size == kUnknown ? "?" : std::to_string(size));
  }
  return "[" + text + "]";
}

int64_t element_count(const Shape& shape) {
  // Empty axes are left out of the limit, because the strides of an empty array must not overflow either.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t size : shape) {
    if (size < 0) ir::fail("an array cannot have the shape {}", to_string(shape));
    if (size > kMaxElements / count) ir::fail("the shape {} has too many elements", to_string(shape));
    empty |= size == 0;
    count *= std::max<int64_t>(size, 1);
  }
  return empty ? 0 : count;
}

}  // namespace refluent
