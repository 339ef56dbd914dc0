// Trained models from other systems, as ordinary programs.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "executor/scope.h"
#include "program/program.h"

namespace refluent {

struct ImportOptions {
  /// Goes before each parameter's name, so that two models can share a scope.
  std::string prefix = {};
  /// Shapes for some inputs, in place of those that the model declares. `kUnknown` is a size that only a run decides.
  std::map<std::string, Shape> shapes = {};
  /// Is told, in a few lines, which parameters were made trainable and which were not.
  std::function<void(const std::string&)> report = nullptr;
  /// Whether bfloat16 and float16 weights become parameters of those types. The model still computes in float32.
  bool keep_narrow = false;
};

/// An ONNX file as a program, with its weights put in `scope`. One error lists everything in the model that is not
/// supported, and after any error the scope is as it was.
Program load_onnx(const std::filesystem::path& path, const Scope& scope, const ImportOptions& options = {});

/// The same for a Paddle inference model: a folder, a .pdmodel or a __model__ file. If no weights lie beside the
/// program, the caller must put them in the scope.
Program load_paddle(const std::filesystem::path& path, const Scope& scope, const ImportOptions& options = {});

/// Whichever of those the name suggests, or else one of our own program files, which leaves the scope alone and takes
/// no prefix and no shapes.
Program load_model(const std::filesystem::path& path, const Scope& scope, const ImportOptions& options = {});

enum class ModelFormat : uint8_t { kOnnx, kPaddle };

/// Each op that an importer takes, with its attributes. "mode=a|b" stands for one that may have only those values.
std::map<std::string, std::string> supported_ops(ModelFormat format);

}  // namespace refluent
