// The commands, a file each. main.cc alone knows how their arguments are spelled, because CLI11 is slow to compile.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "executor/executor.h"
#include "training/options.h"

namespace refluent::cli {

inline constexpr int kFailed = 1;
inline constexpr int kWrongUsage = 2;
/// Plus the signal's number, as a shell reports it.
inline constexpr int kStoppedBySignal = 128;

struct ProgramArguments {
  std::string program;
  std::vector<std::string> shapes;
};

struct RunArguments : ProgramArguments {
  std::vector<std::string> feeds;
  std::vector<std::string> fetches;
  std::optional<std::string> state;
  std::optional<std::string> save_state;
  std::optional<std::string> out;
  int64_t steps = 1;
  std::optional<int64_t> seed;
  ExecutorOptions executor;
};

/// Runs a program file, and prints or writes what its last step fetches.
void run(const RunArguments& arguments);

struct TrainArguments : ProgramArguments {
  std::vector<std::string> data;
  std::vector<std::string> evaluation;
  std::vector<std::string> padding;
  std::vector<std::string> feeds;
  std::optional<std::string> state;
  training::ObjectiveOptions objective;
  training::LoopOptions loop;
  ExecutorOptions executor;
};

/// Trains a program on the rows of data files, as one rank of a job. Returns the exit status.
int train(const TrainArguments& arguments);

/// For a command that writes a program file or an ONNX model.
struct ConvertArguments : ProgramArguments {
  std::string out;
  std::optional<std::string> state;
  std::optional<std::string> save_state;
  bool float32 = false;
  bool external_data = false;
};

/// Writes a model as a program file and a state, or a program and its state as an ONNX model.
void convert(const ConvertArguments& arguments);

struct GradArguments : ConvertArguments {
  std::string of;
  std::vector<std::string> wrt;
  std::vector<std::string> names;
};

/// Writes a program with a backward pass appended.
void grad(const GradArguments& arguments);

struct CheckArguments : ProgramArguments {
  std::string of;
  std::vector<std::string> wrt;
  std::vector<std::string> feeds;
  std::optional<std::string> state;
  int order = 3;
  double tolerance = 1e-6;
  int64_t seed = 0;
  std::string device = "cpu";
};

/// Compares a program's derivatives with finite differences.
void check(const CheckArguments& arguments);

struct ShowArguments : ProgramArguments {
  std::optional<std::string> out;
  std::optional<std::string> of;
};

/// Prints a program file, or draws it.
void show(const ShowArguments& arguments);

struct ExplainArguments : ProgramArguments {
  std::string of;
  std::vector<std::string> feeds;
  std::optional<std::string> state;
  ExecutorOptions executor;
};

/// Prints how a loss depends on each parameter of a program file.
void explain(const ExplainArguments& arguments);

struct ProfileArguments : ProgramArguments {
  std::vector<std::string> feeds;
  std::vector<std::string> fetches;
  std::optional<std::string> state;
  std::optional<std::string> out;
  int64_t steps = 10;
  ExecutorOptions executor;
};

/// Prints where the time and the memory of a run go.
void profile(const ProfileArguments& arguments);

struct ConfigArguments {
  bool cflags = false;
  bool libs = false;
  bool include_dir = false;
  bool cmake_dir = false;
  bool pkg_config_dir = false;
};

/// Prints what a build needs, in order to use the library that this command came with.
void config(const ConfigArguments& arguments);

}  // namespace refluent::cli
