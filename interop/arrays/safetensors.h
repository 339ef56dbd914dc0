#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "interop/arrays/elements.h"

namespace refluent::formats {

/// The text that a file may hold beside its arrays.
using Metadata = std::map<std::string, std::string>;

/// Says of an array's name whether the caller needs it. One that is not needed may be of any type.
using Needs = std::function<bool(const std::string&)>;

/// It adds a checksum to the metadata. An existing file is replaced whole or not at all.
void write_safetensors(const std::filesystem::path& path, const std::map<std::string, Array>& arrays,
                       const Metadata& metadata = {});

/// True if the bytes begin as a safetensors file does.
bool is_safetensors(std::string_view bytes);

/// Every array in a safetensors file, which must match its checksum if it has one. Integers narrower than Refluent's
/// are widened. So are narrow floats, unless it `keeps_narrow`, or the checksum shows that a scope held them so.
std::map<std::string, Array> parse_safetensors(std::string_view bytes, const Needs& needs = nullptr,
                                               bool keeps_narrow = false);

/// The same without reading the elements, and so without the checksum: the results point into the bytes.
StoredArrays view_safetensors(std::string_view bytes, const Needs& needs = nullptr);

/// The key of the checksum, which covers the arrays and the rest of the metadata.
inline constexpr const char* kChecksumKey = "refluent.checksum";

Metadata parse_metadata(std::string_view bytes);

}  // namespace refluent::formats
