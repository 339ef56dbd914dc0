// Elements as files store them.
#pragma once

#include <map>
#include <string_view>

#include "base/array.h"

namespace refluent::formats {

struct Encoding {
  enum class Kind : uint8_t { kBool, kSigned, kUnsigned, kFloat, kBrainFloat };

  Kind kind = Kind::kFloat;
  size_t width = 4;  // In bytes.
  bool big_endian = false;

  bool operator==(const Encoding&) const = default;
};

/// How an array of this type lies in memory.
Encoding encoding_of(DType dtype);

/// False for a width that no array has, such as an integer of three bytes.
bool is_known(const Encoding& encoding);

/// Copies `bytes` into an array of the narrowest type that holds them. It is an error, found before anything is
/// allocated, if they are not exactly what `shape` needs.
Array decode(const Encoding& encoding, const Shape& shape, std::string_view bytes);

/// An array as a file holds it. Only what is asked for is read and converted.
struct StoredArray {
  /// It is an error if the bytes are not exactly what the shape needs.
  StoredArray(const Encoding& encoding, Shape sizes, std::string_view bytes, bool fortran_order = false);
  explicit StoredArray(const Array& array);

  bool is_float() const { return encoding.kind >= Encoding::Kind::kFloat; }

  /// A copy, in the narrowest type that holds the elements. A float has at least 32 bits, unless it `keeps_narrow`.
  Array decode(bool keeps_narrow = false) const;
  /// Likewise, of some places along axis 0.
  Array rows(std::span<const int64_t> places) const;

  Encoding encoding;
  Shape shape;
  std::string_view bytes;
  bool fortran_order = false;         // The first axis varies fastest.
  std::shared_ptr<const void> owner;  // Keeps the bytes alive. Without one, they belong to whoever gave them.
};

using StoredArrays = std::map<std::string, StoredArray>;

/// Errors name the array.
std::map<std::string, Array> decode(StoredArrays arrays, bool keeps_narrow = false);

/// The bytes of an array's elements. It is an error if the array holds nothing.
std::string_view bytes_of(const Array& array);

/// The little-endian number that these bytes, at most eight, spell.
uint64_t little_endian(std::string_view bytes);

/// The inverse of `little_endian`.
std::string to_little_endian(uint64_t number, size_t width);

}  // namespace refluent::formats
