#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace refluent::training {

/// A metric over some batches.
struct Tally {
  double total = 0;
  int64_t rows = 0;
};

/// A job's place in its data.
struct Progress {
  int64_t epochs = 0;  // That are over, and have been reported.
  int64_t rows = 0;    // Of the next epoch.
  int64_t steps = 0;
  std::map<std::string, Tally> tallies = {};  // Of those rows.
  bool is_reported = true;                    // No step has been taken since the last evaluation and report.
  std::optional<double> best = std::nullopt;  // The figure of the best checkpoint, negated if greater is better.
};

}  // namespace refluent::training
