#include "base/array.h"

#include <cstring>

#include "base/convert.h"
#include "base/memory.h"
#include "base/messages.h"
#include "base/narrow.h"

namespace refluent {
namespace {

constexpr int64_t kPrintedWhole = 1000;
constexpr int64_t kPrintedAtEachEnd = 3;

void print(const Array& array, int axis, int64_t offset, std::string& text) {
  if (axis == array.rank()) {
    dispatch_any(array.dtype(), [&]<typename T>(T) { text += fmt::format("{}", array.values<T>()[offset]); });
    return;
  }
  const int64_t size = array.shape()[axis];
  const bool abridged = array.size() > kPrintedWhole && size > 2 * kPrintedAtEachEnd;
  text += '[';
  for (int64_t i = 0; i < size; ++i) {
    if (i > 0) text += ", ";
    if (abridged && i == kPrintedAtEachEnd) {
      text += "..., ";
      i = size - kPrintedAtEachEnd;
    }
    print(array, axis + 1, (offset * size) + i, text);
  }
  text += ']';
}

}  // namespace

Array::Array(DType dtype, Shape shape, void* elements, std::shared_ptr<const void> owner)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      elements_(static_cast<std::byte*>(elements)),
      owner_(std::move(owner)) {}

Array Array::uninitialized(DType dtype, Shape shape) {
  const size_t bytes = element_count(shape) * size_of(dtype);
  std::shared_ptr<void> owner = ir::allocate(bytes);
  if (!owner) {
    throw Error(ErrorKind::kMemory,
                fmt::format("out of memory: {} bytes are needed, for {} elements. Other arrays hold {}, of at most {}.",
                            bytes, to_string(shape), ir::allocated_bytes(), ir::memory_limit()));
  }
  void* elements = owner.get();
  return {dtype, std::move(shape), elements, std::move(owner)};
}

Array Array::zeros(DType dtype, Shape shape) {
  Array array = uninitialized(dtype, std::move(shape));
  std::memset(array.bytes(), 0, array.byte_size());
  return array;
}

Array Array::copy() const {
  if (!valid()) return {};
  Array array = uninitialized(dtype_, shape_);
  std::copy_n(elements_, byte_size(), array.elements_);
  return array;
}

Array Array::reshaped(Shape shape) const {
  require(dtype_);
  if (element_count(shape) != size_) ir::fail("cannot give {} elements the shape {}", size_, to_string(shape));
  return {dtype_, std::move(shape), elements_, owner_};
}

Array Array::astype(DType dtype) const {
  require(dtype_);
  if (dtype == dtype_) return *this;
  Array array = uninitialized(dtype, shape_);
  dispatch_any(dtype_, [&]<typename From>(From) {
    dispatch_any(dtype, [&]<typename To>(To) {
      if constexpr (requires(const From* from, To* to) { ir::convert_all(from, to, 0); }) {
        ir::convert_all(values<From>().data(), array.values<To>().data(), size_);
      } else {
        std::ranges::transform(values<From>(), array.values<To>().begin(), ir::convert<To, From>);
      }
    });
  });
  return array;
}

Array Array::bitcast(DType dtype) const {
  require(dtype_);
  if (size_of(dtype) != size_of(dtype_)) ir::fail("cannot read {} as {}", to_string(dtype_), to_string(dtype));
  return {dtype, shape_, elements_, owner_};
}

bool Array::operator==(const Array& other) const {
  return dtype_ == other.dtype_ && shape_ == other.shape_ && size_ == other.size_ &&
         (size_ <= 0 || elements_ == other.elements_ || std::memcmp(elements_, other.elements_, byte_size()) == 0);
}

void Array::require(DType dtype) const {
  if (!valid()) ir::fail("the array holds nothing");
  if (dtype != dtype_) ir::fail("the array holds {}, not {}", to_string(dtype_), to_string(dtype));
}

std::string to_string(const Array& array) {
  if (!array.valid()) return "none";
  if (array.size() == 0) return "[]";
  std::string text;
  print(array, 0, 0, text);
  return text;
}

}  // namespace refluent
