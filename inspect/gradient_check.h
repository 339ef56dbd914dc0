#pragma once

#include "executor/executor.h"

namespace refluent {

struct GradientCheckOptions {
  /// The highest derivative to check.
  int order = 3;
  /// The largest relative difference that passes, beyond what rounding explains.
  double tolerance = 1e-6;
  /// Holds the parameters. It is left as it is.
  Scope scope = {};
  std::string device = "cpu";
  /// Chooses the directions.
  int64_t seed = 0;
};

/// Compares the derivatives of `target` with finite differences, along random directions, in a float64 copy of the
/// program. The inputs may be any float values outside blocks. A mismatch is a `GradientError` that gives the input,
/// the order and the op at fault. Returns the largest difference found at each order, as a fraction of what is allowed.
std::vector<double> check_gradients(const Program& program, const Fetch& target, const std::vector<Fetch>& inputs,
                                    const Feed& feed, const GradientCheckOptions& options = {});

}  // namespace refluent
