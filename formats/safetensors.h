#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "graph/array.h"

namespace refluent::formats {

/// Every array in a safetensors file. Types narrower than Refluent's, such as F16 and U8, are widened.
std::map<std::string, Array> read_safetensors(const std::filesystem::path& path);

/// An existing file is replaced whole or not at all.
void write_safetensors(const std::filesystem::path& path, const std::map<std::string, Array>& arrays);

/// True if the bytes begin as a safetensors file does.
bool is_safetensors(std::string_view bytes);

/// `read_safetensors`, for bytes in memory.
std::map<std::string, Array> parse_safetensors(std::string_view bytes);

}  // namespace refluent::formats
