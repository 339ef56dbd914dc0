#pragma once

#include <string_view>

namespace refluent::formats {

/// Throws an `Error` for bytes that are not in the `expected` format. It says what they seem to be, and how to
/// convert them.
[[noreturn]] void refuse_foreign(std::string_view bytes, std::string_view expected, std::string_view remedy = {});

}  // namespace refluent::formats
