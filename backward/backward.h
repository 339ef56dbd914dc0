#pragma once

#include <optional>
#include <vector>

#include "program/program.h"

namespace refluent {

struct GradientOptions {
  /// One weight for each target, which broadcasts to its shape. Ones, for a variable that is not valid or if empty.
  Variables target_gradients = {};
  /// Gives zeros, instead of an error, for an input that no differentiable path leads from.
  bool allow_unused = false;
};

/// Appends the gradient of the sum of the targets with respect to each input. The results are ordinary variables, and
/// can be differentiated again. If a gradient does not exist, a `GradientError` says why and the program is unchanged.
Variables gradients(const Variables& targets, const Variables& inputs, const GradientOptions& options = {},
                    Location location = Location::current());

struct ParameterGradient {
  Variable parameter;
  Variable gradient;
};

struct BackwardOptions {
  /// By default every trainable float parameter. Then one that the loss does not use is skipped with a warning, and
  /// one behind `stop_gradient` is skipped.
  std::optional<Variables> parameters = std::nullopt;
};

/// Appends the gradients of the loss, and makes "v@GRAD" fetchable for every float value on the way to it.
std::vector<ParameterGradient> append_backward(const Input& loss, const BackwardOptions& options = {});

}  // namespace refluent
