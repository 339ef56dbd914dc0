#include "base/checksum.h"

#include <fmt/format.h>
#include <miniz/miniz.h>

namespace refluent::ir {

Checksum& Checksum::add_bytes(std::string_view bytes) {
  // Given a null pointer, miniz would start again.
  if (!bytes.empty()) value_ = mz_crc32(value_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  return *this;
}

Checksum& Checksum::add(int64_t number) { return add_bytes({reinterpret_cast<const char*>(&number), sizeof(number)}); }

Checksum& Checksum::add(std::string_view text) { return add(std::ssize(text)).add_bytes(text); }

Checksum& Checksum::add(std::span<const int64_t> numbers) {
  return add(std::ssize(numbers)).add_bytes({reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()});
}

Checksum& Checksum::add(const Array& array) {
  add(to_string(array.dtype())).add(array.shape());
  return add(std::string_view{reinterpret_cast<const char*>(array.bytes()), array.byte_size()});
}

std::string Checksum::text() const { return fmt::format("{:08x}", value_); }

}  // namespace refluent::ir
