// What does not depend on a model's format.
#include "base/messages.h"
#include "interop/importers.h"
#include "interop/onnx/node.h"
#include "interop/paddle/node.h"

namespace refluent {

Program load_model(const std::filesystem::path& path, const Scope& scope, const ImportOptions& options) {
  std::string extension = path.extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (extension == ".onnx") return load_onnx(path, scope, options);
  std::error_code error;
  const bool is_paddle = extension == ".pdmodel" || extension == ".json" || path.filename() == "__model__";
  if (is_paddle || std::filesystem::is_directory(path, error)) return load_paddle(path, scope, options);
  if (!options.prefix.empty() || !options.shapes.empty()) {
    ir::fail("'{}' is no ONNX or Paddle model, so its names and shapes are settled", path.string());
  }
  return Program::load(path);
}

std::map<std::string, std::string> supported_ops(ModelFormat format) {
  std::map<std::string, std::string> all;
  if (format == ModelFormat::kOnnx) {
    for (const auto& [name, rule] : importers::onnx::rules()) all[name] = rule->accepted;
  } else {
    for (const auto& [name, rule] : importers::paddle::rules()) all[name] = rule->accepted;
  }
  return all;
}

}  // namespace refluent
