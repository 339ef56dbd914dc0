// Forward mode. The sweep visits ops from first to last, and appends the derivative of each along the way.
#pragma once

#include <unordered_map>

#include "backward/activity.h"
#include "backward/spent_rules.h"
#include "graph/copier.h"
#include "program/builder.h"
#include "transforms/forward.h"

namespace refluent::ir {

/// The derivative of a value, in its shape. It is zero where its mask (backward/masks.h) is false, and stays so when a
/// slope is infinite there.
struct Tangent {
  Variable value;  // Not valid if the value does not move.
  Variable mask = {};

  bool present() const { return value.valid(); }
};

using Tangents = std::vector<Tangent>;

/// What the rule of an op without blocks, or of a call with a gradient block, is given.
struct Jvp {
  Variable variable(Value* value) const { return Access::variable(program, value); }

  const Program& program;
  const Op& op;
  const Activity& activity;
  Tangents operands;         // One for each input.
  std::vector<bool> wanted;  // For each result.
  bool makes_masks;
  /// Whether masks are worth what they cost in products and loops.
  bool needs_all_masks;
  SpentRules& spent;
};

/// One tangent for each result.
Tangents apply_forward_rule(const Jvp& given);

/// Refuses unless the targets have a derivative in forward mode. With `allow_unused`, it may be a harmless zero.
void require_tangents(const Graph& graph, const Values& targets, const Values& inputs, bool allow_unused = false);

/// Appends the derivatives of the targets as the inputs move along `tangents`, which have their shapes and types. It
/// also gives the targets again: one from a loop or a call comes from the copy that gives its tangent, which saves a
/// run.
ValuesAndTangents push_forward(const Program& program, const Values& targets, const Values& inputs,
                               const Tangents& tangents);

/// The same, with the checks and conversions of the `jvp` that takes a function.
ValuesAndTangents values_and_tangents(const Variables& targets, const Variables& inputs, const Variables& tangents,
                                      bool allow_unused);

/// `function()` as one call, so that a sweep can give its results and their tangents from one copy.
Variables as_one_op(const Program& program, const std::function<Variables()>& function);

}  // namespace refluent::ir
