// Where fetched values go: the terminal or a file.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/file.h"
#include "executor/executor.h"

namespace refluent::cli {

using ir::print;

/// Prints "NAME = VALUE" for each fetch.
void print_results(const std::vector<std::string>& names, const std::vector<Fetched>& results);

/// Fails now if `write_results` could not write this many fetches to the file.
void require_room_for_results(const std::filesystem::path& path, size_t count);

/// Writes .npy or .safetensors if the name ends so, and otherwise .npz. A value whose steps differ becomes "NAME/0",
/// "NAME/1" and so on. An absent value is left out, with a warning.
void write_results(const std::filesystem::path& path, const std::vector<std::string>& names,
                   const std::vector<Fetched>& results);

}  // namespace refluent::cli
