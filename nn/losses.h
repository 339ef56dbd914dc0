// In every loss, a weight or a target of zero cancels an infinite logarithm.
#pragma once

#include "program/variable.h"

namespace refluent::nn {

enum class Reduction : uint8_t {
  kNone,
  kMean,
  kSum,
  kBatchMean,  // The sum over the size of axis 0. Only for `kl_div`.
};

struct CrossEntropyOptions {
  /// One for each class. A mean over labels divides by the sum of their weights.
  Variable weight = {};
  /// A label that adds nothing to the loss or to the count.
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::kMean;
  /// The share of each target that is spread evenly over all classes.
  double label_smoothing = 0;
};

/// The loss of logits[batch, classes, ...] or logits[classes]. The target is integer labels, which lack the class
/// axis, or probabilities in the shape of the logits.
Variable cross_entropy(const Input& logits, const Variable& target, const CrossEntropyOptions& options = {});

struct NllLossOptions {
  /// As for `cross_entropy`.
  Variable weight = {};
  int64_t ignore_index = -100;
  Reduction reduction = Reduction::kMean;
};

/// `cross_entropy` of labels, given log-probabilities in place of logits.
Variable nll_loss(const Input& log_probabilities, const Variable& target, const NllLossOptions& options = {});

struct LossOptions {
  Reduction reduction = Reduction::kMean;
};

/// The squared and the absolute difference. Here and in the next two, shapes that differ broadcast, with a warning.
Variable mse_loss(const Input& x, const Variable& target, const LossOptions& options = {});
Variable l1_loss(const Input& x, const Variable& target, const LossOptions& options = {});

struct SmoothL1LossOptions {
  Reduction reduction = Reduction::kMean;
  double beta = 1;
};

/// Quadratic for differences below `beta`, and of slope 1 beyond.
Variable smooth_l1_loss(const Input& x, const Variable& target, const SmoothL1LossOptions& options = {});

struct HuberLossOptions {
  Reduction reduction = Reduction::kMean;
  double delta = 1;
};

/// Half the square of differences below `delta`, and of slope `delta` beyond.
Variable huber_loss(const Input& x, const Variable& target, const HuberLossOptions& options = {});

struct BinaryCrossEntropyOptions {
  /// Multiplies each element's loss.
  Variable weight = {};
  Reduction reduction = Reduction::kMean;
};

/// -t * log(p) - (1 - t) * log(1 - p), with each logarithm at least -100. A probability outside [0, 1] is an error.
Variable binary_cross_entropy(const Input& probabilities, const Variable& target,
                              const BinaryCrossEntropyOptions& options = {});

struct BinaryCrossEntropyWithLogitsOptions {
  /// Multiplies each element's loss.
  Variable weight = {};
  Reduction reduction = Reduction::kMean;
  /// Multiplies the loss of positive targets.
  Variable pos_weight = {};
};

/// `binary_cross_entropy` of sigmoid(logits), which never overflows.
Variable binary_cross_entropy_with_logits(const Input& logits, const Variable& target,
                                          const BinaryCrossEntropyWithLogitsOptions& options = {});

struct KlDivOptions {
  /// The divergence of each row, averaged, is kBatchMean.
  Reduction reduction = Reduction::kMean;
  /// Whether the target holds log-probabilities too.
  bool log_target = false;
};

/// target * (log(target) - log_probabilities), where 0 * log(0) is 0.
Variable kl_div(const Input& log_probabilities, const Variable& target, const KlDivOptions& options = {});

}  // namespace refluent::nn
