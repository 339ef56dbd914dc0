// NumPy's file for several arrays: a zip archive of .npy files.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "interop/arrays/elements.h"

namespace refluent::formats {

/// Every array in the archive, which may be stored, compressed or zip64.
std::map<std::string, Array> read_npz(const std::filesystem::path& path);

/// Writes the arrays uncompressed. An existing file is replaced whole or not at all.
void write_npz(const std::filesystem::path& path, const std::map<std::string, Array>& arrays);

/// True if the bytes begin as a zip archive does.
bool is_npz(std::string_view bytes);

/// `read_npz`, for bytes in memory.
std::map<std::string, Array> parse_npz(std::string_view bytes);

/// Unpacks arrays, but leaves them in their own types. `wanted` sees every array's name, and those that it declines are
/// never unpacked.
StoredArrays unpack_npz(std::string_view bytes, const std::function<bool(const std::string&)>& wanted = nullptr);

}  // namespace refluent::formats
