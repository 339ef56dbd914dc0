// Brings values out of blocks, so that a run which fetches them is planned like any other.
#pragma once

#include <optional>

#include "passes/fragment.h"

namespace refluent::passes {

/// Where the flags are, among a function's results, that say if the branches around a value ran. Entry `n` is for the
/// branches that lie within `n` of its loops, and has an axis for each of those. It is empty if there are none.
using Presence = std::vector<std::optional<size_t>>;

struct Exposed {
  /// It takes the fragment's arguments. It gives the fragment's results, and then the flags.
  Function function;
  std::vector<Presence> presence;  // For each of the fragment's results.
  /// Whether a loop stacks a value that has an unknown size, which might then differ from step to step.
  bool may_be_ragged = false;
};

/// A copy of a fragment of a root block, whose results may lie inside blocks. Each leaves a loop as a stacked output,
/// and a call as a result. It leaves a branch as a result with a flag, for which the other branch gives zeros and
/// false.
Exposed expose(const Fragment& fragment);

/// Whether, with such arguments, every loop of the function gives outputs of one known shape at all of its steps.
bool stacks_evenly(const ir::Graph& function, std::span<const Fact> facts);

}  // namespace refluent::passes
