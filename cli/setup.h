// What the commands that run a program make of their arguments.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "executor/executor.h"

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
};

/// A program file or a model, with the model's weights and then those of --state in the scope. It warns of parameters
/// that the state lacks.
Opened open_program(const std::string& path, const std::optional<std::string>& state = std::nullopt);

/// Fails if writing to `path` would destroy one of the files in use.
void require_unused(const std::string& path, const std::vector<std::string>& in_use);

/// Fails now, before any long work, unless each of the paths that is given can be written and is a file of its own.
void claim_destinations(const std::vector<std::optional<std::string>>& paths, std::vector<std::string> in_use);

/// True if the name is that of one of our own program files, and not of a model.
bool is_program_file(const std::string& path);

}  // namespace refluent::cli
