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

/// The scope that --state gives. It warns of parameters that the file lacks.
Scope read_state(const Program& program, const std::optional<std::string>& path);

/// Fails if writing to `path` would destroy one of the files in use.
void require_unused(const std::string& path, const std::vector<std::string>& in_use);

}  // namespace refluent::cli
