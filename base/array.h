#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/type.h"

namespace refluent {

/// A dense, row-major array in host memory. Copies share their elements; `copy` makes new ones.
class Array {
 public:
  /// An array that holds nothing, not even a shape: `valid()` is false.
  Array() = default;

  /// Takes elements that `owner` keeps alive. With no owner, the caller keeps them alive.
  Array(DType dtype, Shape shape, void* elements, std::shared_ptr<const void> owner = nullptr);

  static Array uninitialized(DType dtype, Shape shape);
  static Array zeros(DType dtype, Shape shape);

  template <typename T>
  static Array scalar(T value) {
    Array array = uninitialized(dtype_of<T>(), {});
    array.values<T>()[0] = value;
    return array;
  }

  template <typename T>
  static Array of(const std::vector<T>& values, Shape shape) {
    Array array = uninitialized(dtype_of<T>(), {static_cast<int64_t>(values.size())});
    std::copy(values.begin(), values.end(), array.values<T>().begin());
    return array.reshaped(std::move(shape));
  }

  template <typename T>
  static Array of(const std::vector<T>& values) {
    return of(values, {static_cast<int64_t>(values.size())});
  }

  bool valid() const { return size_ >= 0; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  int64_t size() const { return size_; }
  size_t byte_size() const { return valid() ? static_cast<size_t>(size_) * size_of(dtype_) : 0; }
  std::byte* bytes() const { return elements_; }

  /// The elements. It is an error if `T` is not their type.
  template <typename T>
  std::span<T> values() const {
    require(dtype_of<std::remove_const_t<T>>());
    return {reinterpret_cast<T*>(elements_), static_cast<size_t>(size_)};
  }

  /// The only element, converted to `T`.
  template <typename T>
  T item() const {
    return reshaped({}).astype(dtype_of<T>()).template values<T>()[0];
  }

  Array copy() const;

  /// The same elements, shared, under another shape of the same size.
  Array reshaped(Shape shape) const;

  /// Converts each element; shares them if they have that type already. A float becomes an integer by
  /// truncation, saturating at the type's limits, and NaN becomes 0.
  Array astype(DType dtype) const;

  /// The same bytes, shared, read as another type of their size other than bool.
  Array bitcast(DType dtype) const;

  /// True if types, shapes and bytes are all equal.
  bool operator==(const Array& other) const;

 private:
  void require(DType dtype) const;

  DType dtype_ = DType::kFloat32;
  Shape shape_;
  int64_t size_ = -1;
  std::byte* elements_ = nullptr;
  std::shared_ptr<const void> owner_;
};

/// The elements in nested brackets, with the middle of a large array left out.
std::string to_string(const Array& array);

}  // namespace refluent
