#include "cli/results.h"

#include "base/file.h"
#include "cli/setup.h"
#include "graph/messages.h"
#include "interop/arrays/npy.h"
#include "interop/arrays/npz.h"
#include "interop/arrays/safetensors.h"

namespace refluent::cli {
namespace {

std::string spell(const std::string& name, const Fetched& value) {
  if (value.valid()) {
    const std::string elements = to_string(value);
    const bool hides_shape = value.size() == 0 || elements.find("...") != std::string::npos;
    const std::string note = fmt::format("  # {} {}", to_string(value.dtype()), to_string(value.shape()));
    return fmt::format("{} = {}{}\n", name, elements, hides_shape ? note : "");
  }
  if (value.steps.empty()) return name + " = absent  # it is in a block that did not run\n";
  std::string text = fmt::format("{} = ragged  # its {} steps differ in shape or presence\n", name, value.steps.size());
  for (size_t i = 0; i < value.steps.size(); ++i) text += spell(fmt::format("{}/{}", name, i), value.steps[i]);
  return text;
}

void collect(const std::string& name, const Fetched& value, std::map<std::string, Array>& arrays,
             std::vector<std::string>& absent) {
  if (value.valid()) {
    if (!arrays.emplace(name, value).second) ir::fail("two results would be written as '{}'. Fetch them apart.", name);
  } else if (value.steps.empty()) {
    absent.push_back(name);
  }
  for (size_t i = 0; i < value.steps.size(); ++i)
    collect(fmt::format("{}/{}", name, i), value.steps[i], arrays, absent);
}

}  // namespace

void print_results(const std::vector<std::string>& names, const std::vector<Fetched>& results) {
  for (size_t i = 0; i < names.size(); ++i) print(spell(names[i], results[i]));
}

void require_room_for_results(const std::filesystem::path& path, size_t count) {
  ir::require_writable(path);
  if (count == 0) ir::fail_to_write(path, "nothing is fetched. Name a value with --fetch.");
  if (extension_of(path) == ".npy" && count > 1) {
    ir::fail_to_write(path, fmt::format("a .npy file holds one array, but {} are fetched. Use .npz.", count));
  }
}

void write_results(const std::filesystem::path& path, const std::vector<std::string>& names,
                   const std::vector<Fetched>& results) {
  if (extension_of(path) == ".npy") {
    if (!results[0].valid()) ir::fail_to_write(path, "'" + names[0] + "' is absent or ragged. Use .npz.");
    formats::write_npy(path, results[0]);
    return;
  }
  std::map<std::string, Array> arrays;
  std::vector<std::string> absent;
  for (size_t i = 0; i < names.size(); ++i) collect(names[i], results[i], arrays, absent);
  if (extension_of(path) == ".safetensors") {
    formats::write_safetensors(path, arrays);
  } else {
    formats::write_npz(path, arrays);
  }
  if (!absent.empty()) {
    ir::warn(fmt::format("'{}' lacks what is in a block that did not run: {}", path.string(), ir::quoted_list(absent)));
  }
}

}  // namespace refluent::cli
