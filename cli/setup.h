// What the commands that run a program make of their arguments.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/commands.h"

namespace refluent::cli {

struct Fetches {
  std::vector<std::string> names;
  std::vector<Fetch> fetches;
};

/// The values of --fetch, each once, or else the program's outputs.
Fetches choose_fetches(const Program& program, const std::vector<std::string>& arguments);

struct Opened {
  Program program;
  Scope scope;
  /// What the program may have been read from, which the command must not overwrite.
  std::vector<std::string> files;
  std::vector<std::string> state_files = {};
  /// Which of an imported model's parameters are trainable. It is empty for a program file.
  std::string report = {};
};

/// A program file or a model, with the model's weights and then those of --state in the scope.
Opened open_program(const ProgramArguments& arguments, const std::optional<std::string>& state = std::nullopt);

/// Fails if writing to `path` would destroy one of the files in use, or a checkpoint.
void require_unused(const std::string& path, const std::vector<std::string>& in_use);

/// Fails now, before any long work, unless each of the paths that is given can be written and is a file of its own.
void claim_destinations(const std::vector<std::optional<std::string>>& paths, std::vector<std::string> in_use);

/// The same for a file of state, which may take the place of a checkpoint. Whether it should is the caller's to check.
void claim_state(const std::string& path, const std::vector<std::string>& in_use);

/// Claims every file that `write_program` may write, and refuses options that do not apply to them.
void claim_written_program(const ConvertArguments& arguments, const std::vector<std::string>& in_use);

/// Writes --out, as an ONNX model if its name says so, and --save-state.
void write_program(const ConvertArguments& arguments, const Opened& model);

/// Such as ".npy", in small letters.
std::string extension_of(const std::filesystem::path& path);

/// True if the name is that of one of our own program files, and not of a model.
bool is_program_file(const std::string& path);
bool is_onnx_file(const std::string& path);

}  // namespace refluent::cli
