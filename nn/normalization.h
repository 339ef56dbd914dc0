// A weight, a bias and running statistics are all optional: pass `{}` for none.
#pragma once

#include "ops/axes.h"
#include "program/variable.h"

namespace refluent::nn {

struct BatchNormOptions {
  /// Uses the batch's own statistics, and moves the running ones towards them. A test clone turns this off wherever
  /// there are running statistics.
  bool training = false;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// Standardises each channel of x[batch, channels, ...], then applies weight[channels] and bias[channels]. Running
/// statistics that it updates must be parameters, and it marks them as not trainable.
Variable batch_norm(const Input& x, const Variable& running_mean, const Variable& running_var,
                    const Variable& weight = {}, const Variable& bias = {}, const BatchNormOptions& options = {});

struct InstanceNormOptions {
  /// As `BatchNormOptions::training`.
  bool use_input_stats = true;
  double momentum = 0.1;
  double eps = 1e-5;
};

/// Like `batch_norm`, but each row of the batch has statistics of its own.
Variable instance_norm(const Input& x, const Variable& running_mean = {}, const Variable& running_var = {},
                       const Variable& weight = {}, const Variable& bias = {}, const InstanceNormOptions& options = {});

struct NormOptions {
  double eps = 1e-5;
};

/// Standardises x over its last axes, whose sizes are `normalized_shape`, as the weight's and the bias' are.
Variable layer_norm(const Input& x, const Shape& normalized_shape, const Variable& weight = {},
                    const Variable& bias = {}, const NormOptions& options = {});

/// Standardises each group of channels in each row of x[batch, channels, ...], then applies weight[channels] and
/// bias[channels].
Variable group_norm(const Input& x, int64_t num_groups, const Variable& weight = {}, const Variable& bias = {},
                    const NormOptions& options = {});

struct RmsNormOptions {
  /// By default, the machine epsilon of x's type.
  std::optional<double> eps = std::nullopt;
};

/// Divides x by its root mean square over its last axes, whose sizes are `normalized_shape`, as the weight's are.
Variable rms_norm(const Input& x, const Shape& normalized_shape, const Variable& weight = {},
                  const RmsNormOptions& options = {});

struct NormalizeOptions {
  double p = 2;
  Axes axis = 1;
  double eps = 1e-12;
};

/// Divides x by its p-norm along some axes, or by `eps` if that is greater.
Variable normalize(const Input& x, const NormalizeOptions& options = {});

struct CosineSimilarityOptions {
  int64_t axis = 1;
  /// The least length that a vector is taken to have.
  double eps = 1e-8;
};

/// The cosine of the angle between vectors along an axis, which the result lacks. The operands broadcast.
Variable cosine_similarity(const Input& x1, const Variable& x2, const CosineSimilarityOptions& options = {});

}  // namespace refluent::nn
