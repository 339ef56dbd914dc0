#pragma once

#include "program/program.h"

namespace refluent::nn {

struct DropoutOptions {
  /// If false, x passes unchanged, as it always does in a test clone.
  bool training = true;
};

/// Zeroes each element with probability p, and divides the others by 1 - p.
Variable dropout(const Input& x, double p = 0.5, const DropoutOptions& options = {});

/// Like `dropout`, but zeroes whole channels of x[batch, channels, spatial...] or of x[channels, spatial...].
Variable dropout1d(const Input& x, double p = 0.5, const DropoutOptions& options = {});
Variable dropout2d(const Input& x, double p = 0.5, const DropoutOptions& options = {});
Variable dropout3d(const Input& x, double p = 0.5, const DropoutOptions& options = {});

/// A bool scalar that is true, except in a test clone. A `cond` on it gives any layer a test mode.
Variable is_training(const Program& program, Location location = Location::current());

}  // namespace refluent::nn
