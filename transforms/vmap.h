#pragma once

#include <optional>
#include <vector>

#include "control_flow/control_flow.h"

namespace refluent {

struct VmapOptions {
  /// For each argument, the axis that its members lie along, or nothing if all share it. By default, axis 0 of each.
  std::vector<std::optional<int>> in_axes = {};
  /// Likewise for each result.
  std::vector<std::optional<int>> out_axes = {};
  /// The number of members. It is needed if they share every argument.
  std::optional<Size> axis_size = std::nullopt;
};

/// The results of `function` for each member of the arguments, stacked. It is called once, with the variables of one
/// member, and each of its ops becomes one for the whole batch. Each member takes its own branches, stops at its own
/// step and draws its own random numbers. The function cannot assign a parameter.
Variables vmap(const Program& program, const Function& function, const Variables& arguments,
               const VmapOptions& options = {}, Location location = Location::current());

}  // namespace refluent
