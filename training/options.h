// What `refluent train` can be told. The command line's help says what each means.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace refluent::training {

struct ObjectiveOptions {
  std::optional<std::string> loss;
  std::optional<int> class_axis;
  std::optional<std::string> optimizer;
  std::optional<double> lr;
  std::optional<double> momentum;
  std::optional<double> weight_decay;
  std::vector<std::string> only;
  std::vector<std::string> fetches;
  std::optional<std::string> reduction;
};

struct Schedule {
  int64_t epochs = 1;
  int64_t batch_size = 32;
  int64_t seed = 0;
  bool shuffles = true;
};

struct LoopOptions {
  Schedule schedule;
  std::optional<std::string> checkpoint;
  int64_t checkpoint_every = 0;  // Steps, or 0 for only at the end of each epoch.
  bool resume = false;
  std::optional<std::string> log;
};

}  // namespace refluent::training
