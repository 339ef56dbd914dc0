// Parameters by name, in any of the files that tools keep them in.
#pragma once

#include <vector>

#include "interop/arrays/safetensors.h"

namespace refluent::formats {

struct State {
  std::map<std::string, Array> arrays;
  /// What it was read from.
  std::vector<std::string> files;
};

/// Reads a safetensors file, a .npz file, or the JSON index of safetensors shards that lie beside it. `needs` sees
/// every name. An array that it declines may be left out.
State read_state(const std::filesystem::path& path, const Needs& needs = nullptr, bool keeps_narrow = false);

}  // namespace refluent::formats
