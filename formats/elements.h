// Elements as files store them.
#pragma once

#include <string_view>

#include "graph/array.h"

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

/// The bytes of an array's elements. It is an error if the array holds nothing.
std::string_view bytes_of(const Array& array);

/// The little-endian number that these bytes, at most eight, spell.
uint64_t little_endian(std::string_view bytes);

/// The inverse of `little_endian`.
std::string to_little_endian(uint64_t number, size_t width);

}  // namespace refluent::formats
