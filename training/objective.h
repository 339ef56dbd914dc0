// What a job minimises: the program's own optimizer, or a loss and an optimizer that are attached to it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/ir.h"
#include "training/dataset.h"
#include "training/options.h"

namespace refluent::training {

/// The input that the learning rate is multiplied by, if it varies.
inline constexpr const char* kRateFactor = "@rate";

/// A number that a job reports.
struct Metric {
  std::string name;
  ir::Value* value = nullptr;
};

struct Objective {
  /// The gradients that the updates read, as opposed to those on the way to another gradient.
  ir::Values gradients;
  /// The losses of those that lie outside blocks.
  ir::Values losses;
  /// The losses, then the rest.
  std::vector<Metric> metrics;
  /// A loss that was attached here, and so is known to be a mean.
  ir::Value* attached = nullptr;
};

/// The array of labels that `--loss KIND:OUTPUT:LABELS` names, which the program may not have an input for yet.
std::optional<std::string> labels_of(const Program& program, const ObjectiveOptions& options);

/// Adds to the program whatever the options ask for, and finds what it then trains on.
Objective make_objective(const Program& program, const Scope& scope, const Dataset& data,
                         const ObjectiveOptions& options, bool varies_rate);

}  // namespace refluent::training
