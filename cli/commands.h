// The commands, a file each. main.cc alone knows how their arguments are spelled, because CLI11 is slow to compile.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "executor/executor.h"

namespace refluent::cli {

struct RunArguments {
  std::string program;
  std::vector<std::string> feeds;
  std::vector<std::string> fetches;
  std::optional<std::string> state;
  std::optional<std::string> save_state;
  std::optional<std::string> out;
  int64_t steps = 1;
  ExecutorOptions executor;
};

/// Runs a program file, and prints or writes what its last step fetches.
void run(const RunArguments& arguments);

struct ShowArguments {
  std::string program;
};

/// Prints a program file.
void show(const ShowArguments& arguments);

}  // namespace refluent::cli
