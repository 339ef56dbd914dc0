// Cuts a function whose sizes depend on what it computes into parts that can be planned one after another.
#pragma once

#include <vector>

#include "passes/fragment.h"

namespace refluent::execution {

/// A function's ops, in the order in which they run. Cheap literals may be in several parts.
struct Split {
  explicit Split(const ir::Graph& function);

  /// As little as decides the first unknown sizes. It can be planned now.
  std::vector<ir::Op*> planned;
  /// The branches and loops that are then ready, but whose blocks must be planned as they run.
  std::vector<ir::Op*> driven;
  /// Whatever is left is optimised again at each stop. So that a long chain of stops takes no quadratic time, its first
  /// half is a function apart.
  std::vector<ir::Op*> first_half;
  std::vector<ir::Op*> rest;
};

/// What `ops` and `results` use and `ops` do not define, each once.
ir::Values inputs_of(const std::vector<ir::Op*>& ops, const ir::Values& results);

}  // namespace refluent::execution
