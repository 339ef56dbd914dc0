#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/array.h"

namespace refluent::ir {

/// The CRC-32 of zip and PNG. It finds accidents, and is no defence against forgery.
class Checksum {
 public:
  Checksum& add_bytes(std::string_view bytes);

  // These add lengths too, so that items cannot run together. A number is eight bytes, little-endian.
  Checksum& add(int64_t number);
  Checksum& add(std::string_view text);
  Checksum& add(std::span<const int64_t> numbers);
  Checksum& add(const Array& array);

  /// Eight hexadecimal digits.
  std::string text() const;

 private:
  uint32_t value_ = 0;
};

}  // namespace refluent::ir
