#include "interop/arrays/state.h"

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/messages.h"
#include "interop/arrays/foreign.h"
#include "interop/arrays/npy.h"
#include "interop/arrays/npz.h"

namespace refluent::formats {
namespace {

using ir::fail;
using Arrays = std::map<std::string, Array>;

Arrays parse_arrays(std::string_view bytes, const Needs& needs, bool keeps_narrow) {
  if (is_safetensors(bytes)) return parse_safetensors(bytes, needs, keeps_narrow);
  if (is_npz(bytes)) return decode(unpack_npz(bytes, needs), keeps_narrow);
  if (is_npy(bytes)) fail("its array has no name. Save the parameters under their names, with numpy.savez.");
  refuse_foreign(bytes, "a safetensors file, an index of those or a .npz file",
                 "Write it with Scope.save, --save-state or the safetensors package.");
}

// The names of each shard's arrays, by its file.
std::map<std::string, std::vector<std::string>> parse_index(std::string_view bytes) {
  using Json = nlohmann::json;
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, const Json& /*parsed*/) {
    constexpr int kDeepest = 32;
    if (depth > kDeepest) fail("it is nested too deeply");
    return true;
  };
  const Json index = Json::parse(bytes.begin(), bytes.end(), limit_depth, /*allow_exceptions=*/false);
  const auto places = index.find("weight_map");
  if (places == index.end() || !places->is_object()) fail(R"(it is no index of shards: it has no "weight_map")");
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [name, file] : places->items()) {
    if (!file.is_string() || file.get<std::string>().find('/') != std::string::npos) {
      fail("the shard of '{}' is not a file in the index's own folder", name);
    }
    shards[file.get<std::string>()].push_back(name);
  }
  return shards;
}

}  // namespace

State read_state(const std::filesystem::path& path, const Needs& needs, bool keeps_narrow) {
  State state{.files = {path.string()}};
  std::map<std::string, std::vector<std::string>> shards;
  ir::read_file(path, [&](std::string_view bytes) {
    if (bytes.starts_with('{') && !is_safetensors(bytes)) {
      shards = parse_index(bytes);
    } else {
      state.arrays = parse_arrays(bytes, needs, keeps_narrow);
    }
  });
  for (const auto& [file, names] : shards) {
    ir::read_file(state.files.emplace_back(path.parent_path() / file), [&](std::string_view bytes) {
      Arrays arrays = parse_arrays(bytes, needs, keeps_narrow);
      for (const std::string& name : names) {
        if (state.arrays.insert(arrays.extract(name)).inserted || (needs && !needs(name))) continue;
        fail("it lacks '{}', which '{}' says that it holds", name, path.string());
      }
    });
  }
  return state;
}

}  // namespace refluent::formats
