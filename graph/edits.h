// The kit for changing ops that have been built: use lists, rewriting a block, and editing a loop. graph/copier.h has
// the block mapper.
#pragma once

#include <unordered_map>

#include "graph/ir.h"

namespace refluent::ir {

using Replacements = std::unordered_map<const Value*, Value*>;

void replace(Values& values, const Replacements& replacements);
/// Also within blocks, whose owners' captures it keeps true.
void replace_uses(Op& op, const Replacements& replacements);
void replace_uses(Block& block, const Replacements& replacements);

/// Who reads each value, within some ops and their blocks.
class Uses {
 public:
  Uses(std::span<Op* const> ops, const Values& results);
  explicit Uses(const Block& block) : Uses(block.ops, block.results) {}

  /// One entry for each read, in the order of the ops. A block's result is read by the block's owner, and one of
  /// `results` by null.
  std::span<const Op* const> of(const Value* value) const;
  size_t count(const Value* value) const { return of(value).size(); }

 private:
  // The readers of the value with id i are from starts_[i - first_id_] up to the next start.
  int first_id_ = 0;
  std::vector<size_t> starts_;
  std::vector<const Op*> readers_;
};

/// One op of a block that is being rewritten. Ops that are appended to the block go before it, or after it once it has
/// been placed.
class Rewrite {
 public:
  Rewrite(Op& visited, Replacements& replacements) : op(visited), later(replacements) {}

  /// If it is not called, the op is placed after all that the visit appended.
  void place();

  Op& op;
  /// What the ops after it, and the block's results, read in place of a value.
  Replacements& later;

 private:
  bool is_placed_ = false;
};

/// Visits each op of a block in order, but not those of the blocks within it, nor those that a visit appends.
void rewrite(Block& block, const std::function<void(Rewrite&)>& visit);

/// Puts the ops that `build` appends to a block at `place`, and makes the ops after them use the replacements that it
/// returns. Returns how many ops the block gained.
ptrdiff_t insert(Block& block, ptrdiff_t place, const std::function<Replacements()>& build);

/// Appends an op to another block. Its old block lists it until `erase_moved_ops`, so that many moves cost one pass.
void move_to(Block& block, Op& op);
void erase_moved_ops(Block& block);

/// Drops the ops of a function's root block that its results do not need.
void erase_dead_ops(Graph& function);

/// The place of an op in its block.
ptrdiff_t place_of(const Op& op);

/// Lists again what the op, and each op around it, captures.
void update_captures(Op* op);

/// Adds to a loop that has been built. Any `Loop` of it is then out of date.
class LoopEditor {
 public:
  LoopEditor(Graph& graph, Op& loop) : graph_(graph), op_(loop) {}

  /// Adds a carry, whose next value `step` makes from the body's new argument. Returns the loop's last value of it.
  Value* add_carry(Value* initial, const std::function<Value*(Value* carry)>& step);
  /// Adds a sequence, and returns its slice.
  Value* add_sequence(Value* sequence);
  /// The output that stacks a value of the body, which is added if there is none.
  Value* stack(Value* value);
  bool is_stacked(const Value* value) const;

 private:
  Graph& graph_;
  Op& op_;
};

}  // namespace refluent::ir
