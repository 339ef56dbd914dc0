// Programs as models for other systems.
#pragma once

#include <filesystem>
#include <optional>

#include "executor/scope.h"
#include "program/program.h"

namespace refluent {

struct ExportOptions {
  /// Computes in float32 wherever the program has float64, inputs and outputs too. Few runtimes have all of ONNX's ops
  /// in float64.
  bool float32 = false;
  /// Whether large arrays go in a file beside the model, whose name has ".data" added. By default they do if they come
  /// to more than 1 GiB.
  std::optional<bool> external_data = std::nullopt;
};

/// Writes the program's outputs as an ONNX model, with the scope's values for weights. It has the inputs that those
/// outputs need. One error lists everything that ONNX cannot express, and then nothing is written.
void save_onnx(const Program& program, const std::filesystem::path& path, const Scope& scope,
               const ExportOptions& options = {});

}  // namespace refluent
