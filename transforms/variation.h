// How each value of a mapped function differs from member to member, and which ops have no batched form.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "graph/ir.h"

namespace refluent::ir {

/// Each is more general than those before it.
enum class Varies : uint8_t {
  kNot,
  kInElements,  // The batch is one array, with the members along a new axis 0.
  kInLength,    // In one size too, as a while loop's stack does. The batch is padded to the longest.
  kInShape,     // There is no such array.
};

class Variation {
 public:
  /// Of a scan over the members. The flag says that their number is known, and is not zero.
  Variation(const Loop& members, bool has_known_members);

  Varies of(const Value* value) const;
  /// For a padded value, or an integer scalar: the one scalar that stands for all that are known to equal its length.
  Value* length_of(Value* value) const;
  /// The axis of one member's padded value that has that length.
  int padded_axis(const Value* value) const { return axes_.at(value); }

  /// Whether one run of the op, as it is, serves every member.
  bool is_shared(const Op& op) const;
  /// Such ops run in a scan over the members. A value that varies in shape never leaves it.
  bool runs_by_member(const Op& op) const { return by_member_.contains(&op); }
  /// Whether the members may take different branches, or different numbers of steps.
  bool diverges(const Op& op) const;

 private:
  void raise(const Value* value, Varies varies);
  void visit(const Block& block);
  /// Each gives false for an op with no batched form.
  bool visit_op(const Op& op);
  bool visit_primitive(const Op& op);
  bool visit_padded(const Op& op);
  bool visit_resized(const Op& op);
  bool keeps_padding(const Op& op, Value* length, int axis) const;
  bool visit_loop(const Loop& loop);
  bool visit_cond(const Op& op);
  bool visit_call(const Op& op);
  bool all_stack(std::span<Value* const> values) const;
  void pad(const Value* value, Value* length, int axis = 0);

  bool has_known_members_;
  bool has_changed_ = false;
  std::unordered_map<const Value*, Varies> varies_;
  std::unordered_map<const Value*, Value*> lengths_;
  std::unordered_map<const Value*, int> axes_;
  std::unordered_set<const Op*> by_member_;
  /// The calls whose gradients must be given each member's own cotangent, and the ops around them.
  std::unordered_set<const Op*> nonlinear_;
};

/// Its inputs and captures.
Values sources_of(const Op& op);

}  // namespace refluent::ir
