#pragma once

#include "program/builder.h"

namespace refluent::ir {

/// What a gradient rule is given: a forward op, and the gradient of its result.
struct Vjp {
  Variable input(size_t i) const { return Access::variable(grad.program(), op.inputs[i]); }

  const Op& op;
  Variable x;  // The first operand.
  Variable output;
  Variable grad;
};

/// Gives the gradients of an op's first operands, built from ordinary ops, so that every order follows. One that is
/// left out or not valid is zero. An elementwise op's have the shape of its result; the sweep undoes the broadcasting.
using Rule = Variables (*)(const Vjp&);

/// Null for an op that no derivative passes, and for kWhere and control flow, which the sweep handles.
Rule find_rule(OpKind kind);

/// The sum of `x` over the axes that broadcasting `like` would have made.
Variable reduce_like(const Variable& x, const Variable& like);
Variable broadcast_like(const Variable& x, const Variable& like);
Variable reshape_to(const Variable& x, const Sizes& sizes);
Variable slice_along(const Variable& x, int64_t axis, const Size& start, const Size& count, int64_t step = 1);

}  // namespace refluent::ir
