#pragma once

#include "passes/loop_edits.h"

namespace refluent::passes {

/// Computes values of a scan's body for all of its steps at once, outside it, with the step as a new axis 0.
class AllSteps {
 public:
  explicit AllSteps(const ScanEdit& edit) : edit_(edit), loop_(edit.op) {}

  bool varies(const ir::Value* value) const { return value->block == &loop_.body; }

  /// Whether `repeat` can take this op.
  bool supports(const ir::Op& op) const;
  /// Whether one op over all the steps is much faster than one at each: a thin product with weights that stay the same.
  bool gains(const ir::Op& op) const;

  /// Computes an op's result outside the loop, from `of` its operands.
  ir::Value* repeat(const ir::Op& op);

  /// A value at every step. Unless it was repeated, or is a slice or a view, the loop stacks it: so before the loop,
  /// repeat its op first.
  ir::Value* of(ir::Value* value);

 private:
  ir::Value* build(const ir::Op& op);
  ir::Value* product(ir::Value* a, ir::Value* b);
  ir::Value* aligned(ir::Value* value, int rank);
  Shape stacked_shape(Shape shape) const;

  const ScanEdit& edit_;
  const ir::Loop loop_;
  Replacements stacks_;
};

/// Moves axis 0 of `x` to just before what is now axis `before`, and merges the two.
ir::Value* merge_steps_into(Emitter& emitter, ir::Value* x, int before);

}  // namespace refluent::passes
