// Arrays as people type them.
#pragma once

#include <string_view>

#include "base/array.h"

namespace refluent::formats {

/// True if the text is a number or a bool, or opens a bracket.
bool is_literal(std::string_view text);

/// Reads "0.1", "true" or "[[1, 2], [3, 4]]". The type is bool or int64 if every element is one, and else float64.
Array parse_literal(std::string_view text);

}  // namespace refluent::formats
