#include "cli/setup.h"

#include <array>
#include <charconv>
#include <ranges>

#include "base/file.h"
#include "graph/messages.h"
#include "interop/export/exporters.h"
#include "interop/importers.h"
#include "interop/state_file.h"
#include "program/builder.h"
#include "training/checkpoint.h"

namespace refluent::cli {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code error;
  if (fs::exists(a, error) || fs::exists(b, error)) return fs::is_regular_file(a, error) && fs::equivalent(a, b, error);
  return fs::weakly_canonical(fs::absolute(a, error), error) == fs::weakly_canonical(fs::absolute(b, error), error);
}

void require_distinct(const std::string& path, const std::vector<std::string>& in_use) {
  if (std::ranges::any_of(in_use, [&](const std::string& other) { return is_same_file(path, other); })) {
    ir::fail_to_write(path, "this command also uses that file for something else. Choose another name.");
  }
}

bool is_own_file(const fs::path& path) {
  const auto matches = [&](const char* extension) { return extension_of(path) == extension; };
  return std::ranges::any_of(
      std::array{".pb", ".pbtxt", ".safetensors", ".npy", ".npz", ".json", ".jsonl", ".svg", ".png", ".pdf", ".dot"},
      matches);
}

std::map<std::string, Shape> parse_shapes(const std::vector<std::string>& arguments) {
  std::map<std::string, Shape> shapes;
  for (const std::string& argument : arguments) {
    const size_t separator = argument.rfind('=');
    bool is_valid = separator != std::string::npos;
    std::string_view sizes = std::string_view(argument).substr(separator + 1);
    if (sizes.starts_with('[') && sizes.ends_with(']')) sizes = sizes.substr(1, sizes.size() - 2);
    Shape shape;
    for (const auto text : std::views::split(sizes, ',')) {
      const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
      is_valid &= error == std::errc() && end == text.data() + text.size() && shape.back() >= kUnknown;
    }
    if (!is_valid) ir::fail("--shape {}: give an input's name and its sizes, such as x=-1,3,224,224", argument);
    shapes[argument.substr(0, separator)] = shape;
  }
  return shapes;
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

Opened open_program(const ProgramArguments& arguments, const std::optional<std::string>& state) {
  const Scope scope;
  const std::string& path = arguments.program;
  std::string report;
  const ImportOptions options{.shapes = parse_shapes(arguments.shapes),
                              .report = [&](const std::string& text) { report = text; }};
  Opened opened{load_model(path, scope, options), scope, {path}};
  opened.report = report;
  if (!report.empty()) add_files_of_model(path, opened.files);
  if (state) opened.state_files = formats::load_state(*state, opened.program, scope);
  return opened;
}

void require_unused(const std::string& path, const std::vector<std::string>& in_use) {
  require_distinct(path, in_use);
  if (training::job_in(path) != training::JobState::kNone) {
    ir::fail_to_write(path, "it holds the checkpoint of a training job. Choose another name, or remove it.");
  }
}

void claim_state(const std::string& path, const std::vector<std::string>& in_use) {
  ir::require_writable(path);
  require_distinct(path, in_use);
}

std::string extension_of(const fs::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return extension;
}

void claim_destinations(const std::vector<std::optional<std::string>>& paths, std::vector<std::string> in_use) {
  for (const std::optional<std::string>& path : paths) {
    if (!path) continue;
    ir::require_writable(*path);
    require_unused(*path, in_use);
    in_use.push_back(*path);
  }
}

void claim_written_program(const ConvertArguments& arguments, const std::vector<std::string>& in_use) {
  const bool is_onnx = is_onnx_file(arguments.out);
  if (!is_onnx && (arguments.float32 || arguments.external_data)) {
    ir::fail("--float32 and --external-data are for an ONNX model, and '{}' does not end in .onnx", arguments.out);
  }
  const auto weights = is_onnx ? std::optional(arguments.out + ".data") : std::nullopt;
  claim_destinations({arguments.out, weights, arguments.save_state}, in_use);
}

void write_program(const ConvertArguments& arguments, const Opened& model) {
  const bool is_onnx = is_onnx_file(arguments.out);
  // An export may be refused, and then nothing should have been written.
  if (is_onnx) {
    save_onnx(model.program, arguments.out, model.scope,
              {arguments.float32, arguments.external_data ? std::optional(true) : std::nullopt});
  }
  if (arguments.save_state) model.scope.save(*arguments.save_state);
  if (!is_onnx) model.program.save(arguments.out);
}

bool is_onnx_file(const std::string& path) { return extension_of(path) == ".onnx"; }

bool is_program_file(const std::string& path) { return extension_of(path) == ".pb" || extension_of(path) == ".pbtxt"; }

}  // namespace refluent::cli
