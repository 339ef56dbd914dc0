// Losses for a model that has none. Each is a mean, and declares the input for its labels if the model lacks it.
#pragma once

#include <string>

#include "program/variable.h"
#include "training/dataset.h"

namespace refluent::training {

struct AttachedLoss {
  Variable loss;
  Variable accuracy = {};  // Valid for classes.
};

/// The labels are class numbers, or probabilities in the shape of the output. If the output is a softmax, the loss
/// takes its input. `class_axis` is needed only if neither a softmax nor the shapes show it.
AttachedLoss attach_cross_entropy(const Variable& output, const std::string& name, const Layout& labels,
                                  std::optional<int> class_axis);

AttachedLoss attach_mse(const Variable& output, const std::string& name, const Layout& targets);

}  // namespace refluent::training
