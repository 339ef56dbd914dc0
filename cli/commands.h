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
  std::optional<std::string> out;
  std::optional<std::string> of;
};

/// Prints a program file, or draws it.
void show(const ShowArguments& arguments);

struct ExplainArguments {
  std::string program;
  std::string of;
  std::vector<std::string> feeds;
  std::optional<std::string> state;
  ExecutorOptions executor;
};

/// Prints how a loss depends on each parameter of a program file.
void explain(const ExplainArguments& arguments);

struct ProfileArguments {
  std::string program;
  std::vector<std::string> feeds;
  std::vector<std::string> fetches;
  std::optional<std::string> state;
  std::optional<std::string> out;
  int64_t steps = 10;
  ExecutorOptions executor;
};

/// Prints where the time and the memory of a run go.
void profile(const ProfileArguments& arguments);

struct ConvertArguments {
  std::string program;
  std::string out;
  std::optional<std::string> save_state;
};

/// Writes a model as a program file, and its weights as a state.
void convert(const ConvertArguments& arguments);

}  // namespace refluent::cli
