#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

#include "base/error.h"

namespace refluent::testing {

/// A path in a folder of this test's own.
inline std::filesystem::path scratch(const std::string& name) {
  const char* base = std::getenv("TEST_TMPDIR");
  const std::filesystem::path folder = (base != nullptr ? base : std::filesystem::temp_directory_path()) /
                                       std::filesystem::path("refluent-" + std::to_string(getpid()));
  std::filesystem::create_directories(folder);
  return folder / name;
}

inline std::string read_bytes(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline std::filesystem::path write_bytes(const std::string& name, const std::string& bytes) {
  std::filesystem::path path = scratch(name);
  // Truncating a file makes some file systems flush it, which is slow in a loop.
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

/// The message of the `Error` that `action` throws, or nothing if it throws none.
template <typename Action>
std::string refusal(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace refluent::testing
