// NumPy's file for one array.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "interop/arrays/elements.h"

namespace refluent::formats {

/// Reads versions 1 to 3, in either order of axes and of bytes. Types narrower than Refluent's are widened.
Array read_npy(const std::filesystem::path& path);

/// An existing file is replaced whole or not at all.
void write_npy(const std::filesystem::path& path, const Array& array);

/// True if the bytes begin as a .npy file does.
bool is_npy(std::string_view bytes);

/// `read_npy`, for bytes in memory.
Array parse_npy(std::string_view bytes);

/// The same without a copy: the result points into the bytes.
StoredArray view_npy(std::string_view bytes);

/// The format has no name for bfloat16, so such an array is written as float32.
Array as_npy_type(const Array& array);

/// What precedes the array's elements in a .npy file.
std::string npy_header(const Array& array);

}  // namespace refluent::formats
