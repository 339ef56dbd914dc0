#pragma once

#include <optional>
#include <span>

#include "backward/activity.h"
#include "program/builder.h"

namespace refluent::ir {

/// What a gradient rule is given: a forward op, and the gradients of its results.
struct Vjp {
  Variable input(size_t i) const { return Access::variable(x.program(), op.inputs[i]); }
  Variable result(size_t i) const { return Access::variable(x.program(), op.outputs[i]); }
  int axis() const { return static_cast<int>(op.attributes.integer("axis")); }

  /// Whether this pass needs an operand's gradient. A later pass may need another's, so a rule must never replace an
  /// operand by its value, even a constant one.
  bool wants(size_t i) const { return only ? i == *only : activity.contains(op.inputs[i]); }

  const Op& op;
  const Activity& activity;
  Variable x;       // The first operand.
  Variable output;  // The first result,
  Variable grad;    // and its gradient.
  /// For an op of several results, the gradient of each. It is not valid where none arrives.
  std::span<const Variable> grads = {};
  std::optional<size_t> only = std::nullopt;  // If set, the one operand that is wanted.
};

/// Gives the gradients of an op's first operands, built from ordinary ops, so that every order follows. One that is
/// left out or not valid is zero. An elementwise op's have the shape of its result; the sweep undoes the broadcasting.
/// A rule runs only if some operand is wanted.
using Rule = Variables (*)(const Vjp&);

/// Null for an op that no derivative passes, and for kWhere and control flow, which the sweep handles.
Rule find_rule(OpKind kind);

/// The sum of `x` over the axes that broadcasting `like` would have made.
Variable reduce_like(const Variable& x, const Variable& like);

}  // namespace refluent::ir
