#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "interop/arrays/elements.h"

namespace refluent::formats {

/// The text that a file may hold beside its arrays.
using Metadata = std::map<std::string, std::string>;

/// Every array in a safetensors file. Types narrower than Refluent's, such as F16 and U8, are widened.
std::map<std::string, Array> read_safetensors(const std::filesystem::path& path);

/// An existing file is replaced whole or not at all.
void write_safetensors(const std::filesystem::path& path, const std::map<std::string, Array>& arrays,
                       const Metadata& metadata = {});

/// True if the bytes begin as a safetensors file does.
bool is_safetensors(std::string_view bytes);

/// `read_safetensors`, for bytes in memory.
std::map<std::string, Array> parse_safetensors(std::string_view bytes);

/// The same without a copy: the results point into the bytes.
StoredArrays view_safetensors(std::string_view bytes);

Metadata parse_metadata(std::string_view bytes);

}  // namespace refluent::formats
