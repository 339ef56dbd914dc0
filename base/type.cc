#include "base/type.h"

#include <fmt/ranges.h>
#include <algorithm>

#include "base/messages.h"

namespace refluent {
namespace {

// Far beyond any memory, yet small enough that byte offsets and their sums never overflow.
constexpr int64_t kMaxElements = int64_t{1} << 56U;

// The type and all that lie above it, as one bit for each.
uint32_t upper_bounds(DType dtype) {
  uint32_t bounds = 1U << static_cast<unsigned>(dtype);
  for (const DType above : ir::traits_of(dtype).promotes_to) bounds |= above == dtype ? 0 : upper_bounds(above);
  return bounds;
}

}  // namespace

void ir::refuse_dtype(DType dtype) {
  const auto number = static_cast<size_t>(dtype);
  if (number >= kDTypes.size()) fail("there is no element type number {}", number);
  fail("it cannot take elements of type {}", kDTypes[number].name);
}

DType ir::promote(DType a, DType b) {
  if (a == b) return a;
  const uint32_t shared = upper_bounds(a) & upper_bounds(b);
  return std::ranges::find(kDTypes, shared, [](const DTypeTraits& type) { return upper_bounds(type.dtype); })->dtype;
}

std::string to_string(DType dtype) { return std::string(ir::traits_of(dtype).name); }

DType parse_dtype(std::string_view name) {
  std::vector<std::string_view> names;
  for (const ir::DTypeTraits& type : ir::kDTypes) {
    if (type.name == name) return type.dtype;
    names.push_back(type.name);
  }
  ir::fail("'{}' is not an element type: use one of {}", name, fmt::join(names, ", "));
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
