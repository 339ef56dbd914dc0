#include "cli/setup.h"

#include <array>

#include "base/file.h"
#include "graph/messages.h"
#include "interop/importers.h"
#include "program/builder.h"

namespace refluent::cli {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code error;
  if (fs::exists(a, error) || fs::exists(b, error)) return fs::is_regular_file(a, error) && fs::equivalent(a, b, error);
  return fs::weakly_canonical(fs::absolute(a, error), error) == fs::weakly_canonical(fs::absolute(b, error), error);
}

bool is_own_file(const fs::path& path) {
  const auto matches = [&](const char* extension) { return path.extension() == extension; };
  return std::ranges::any_of(
      std::array{".pb", ".pbtxt", ".safetensors", ".npy", ".npz", ".json", ".jsonl", ".svg", ".png", ".pdf", ".dot"},
      matches);
}

// A model's weights may lie beside it under any names.
void add_files_of_model(const fs::path& path, std::vector<std::string>& files) {
  std::error_code error;
  const fs::path folder = fs::is_directory(path, error) ? path : fs::absolute(path, error).parent_path();
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (!is_own_file(entry.path())) files.push_back(entry.path().string());
  }
}

}  // namespace

Fetches choose_fetches(const Program& program, const std::vector<std::string>& arguments) {
  std::vector<std::string> names;
  std::vector<Fetch> fetches;
  const auto add = [&](const std::string& name, const Fetch& fetch) {
    if (std::ranges::count(names, name) > 0) return;
    names.push_back(name);
    fetches.push_back(fetch);
  };
  for (const std::string& name : arguments) add(name, name);
  if (arguments.empty()) {
    for (const Variable& output : program.outputs()) {
      const bool shares_name = std::ranges::count(names, output.name()) > 0;
      add(shares_name ? fmt::format("%{}", ir::Access::value(output)->id) : output.name(), output);
    }
  }
  return {names, fetches};
}

Opened open_program(const std::string& path, const std::optional<std::string>& state) {
  const Scope scope;
  Opened opened{load_model(path, scope), scope, {path}};
  if (!is_own_file(path) && !ir::Access::graph(opened.program)->initializes) add_files_of_model(path, opened.files);
  if (!state) return opened;
  const Scope given;
  given.load(*state);
  const Variables parameters = opened.program.parameters();
  const auto is_given = [&](const Variable& parameter) { return given.contains(parameter.name()); };
  if (!scope.names().empty() && !parameters.empty() && std::ranges::none_of(parameters, is_given)) {
    ir::fail("'{}' has none of the model's parameters, such as '{}'. It has {}.", *state, parameters[0].name(),
             given.names().empty() ? "nothing" : ir::quoted_list(given.names(), 3));
  }
  for (const std::string& name : given.names()) scope.set(name, given.get(name));
  // The state of another program would otherwise pass unnoticed, with every parameter at its initial value.
  std::vector<std::string> missing;
  for (const Variable& parameter : parameters) {
    if (!scope.contains(parameter.name())) missing.push_back(parameter.name());
  }
  if (!missing.empty() && ir::Access::graph(opened.program)->initializes) {
    ir::warn(fmt::format("'{}' lacks {}, which will start from initial values", *state, ir::quoted_list(missing)));
  }
  return opened;
}

void require_unused(const std::string& path, const std::vector<std::string>& in_use) {
  if (std::ranges::any_of(in_use, [&](const std::string& other) { return is_same_file(path, other); })) {
    ir::fail_to_write(path, "this command also uses that file for something else. Choose another name.");
  }
}

void claim_destinations(const std::vector<std::optional<std::string>>& paths, std::vector<std::string> in_use) {
  for (const std::optional<std::string>& path : paths) {
    if (!path) continue;
    ir::require_writable(*path);
    require_unused(*path, in_use);
    in_use.push_back(*path);
  }
}

bool is_program_file(const std::string& path) { return path.ends_with(".pb") || path.ends_with(".pbtxt"); }

}  // namespace refluent::cli
