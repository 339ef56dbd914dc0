// What `refluent train` can be told. The command line's help says what each means.
#pragma once

#include <cstdint>
#include <map>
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
  std::optional<double> clip_norm;
  std::optional<std::string> autocast;
  std::vector<std::string> only;
  std::vector<std::string> fetches;
  std::optional<std::string> reduction;
  bool lazy = false;
};

struct Schedule {
  std::optional<int64_t> epochs;
  std::optional<int64_t> max_steps;
  int64_t batch_size = 32;
  int64_t accumulate = 1;
  bool drops_last = false;
  int64_t seed = 0;
  bool shuffles = true;
  int64_t warmup = 0;
  std::string decay = "constant";

  bool varies_rate() const { return warmup > 0 || decay != "constant"; }
};

/// What the rows of each array that has rows of unequal length are padded with.
using Padding = std::map<std::string, double>;

struct LoopOptions {
  Schedule schedule;
  std::optional<std::string> checkpoint;
  int64_t checkpoint_every = 0;  // Steps, or 0 for only at the end of each epoch.
  bool resume = false;
  std::optional<std::string> log;
  std::optional<std::string> best;
  std::optional<std::string> best_by;
  std::optional<std::string> weights;
};

}  // namespace refluent::training
