// Rules for a parameter's first value. Fans are counted as PyTorch counts them, on weights [out, in, spatial...].
#pragma once

#include <string>

#include "graph/initializer.h"

namespace refluent::init {

Initializer constant(double value);
Initializer zeros();
Initializer ones();

/// Uniform from a to b.
Initializer uniform(double a = 0, double b = 1);
Initializer normal(double mean = 0, double std = 1);

/// Both have variance gain² * 2 / (fan in + fan out).
Initializer xavier_uniform(double gain = 1);
Initializer xavier_normal(double gain = 1);

/// For a matrix [in, out] that is used as `matmul(x, w)`, the two swap.
enum class Fan : uint8_t { kIn, kOut };

struct KaimingOptions {
  /// The negative slope, for "leaky_relu".
  double a = 0;
  Fan mode = Fan::kIn;
  /// As for `calculate_gain`.
  std::string nonlinearity = "leaky_relu";
};

/// Both have variance gain² / fan.
Initializer kaiming_uniform(const KaimingOptions& options = {});
Initializer kaiming_normal(const KaimingOptions& options = {});

/// The gain that keeps a signal's variance through "linear", "conv1d", "conv2d", "conv_transpose1d",
/// "conv_transpose2d", "sigmoid", "tanh", "relu", "leaky_relu" or "selu".
double calculate_gain(const std::string& nonlinearity, double negative_slope = 0.01);

}  // namespace refluent::init
