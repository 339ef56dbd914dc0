// Builds, for a whole batch, what the step of a scan does for one member.
#pragma once

#include "graph/copier.h"
#include "program/builder.h"
#include "transforms/variation.h"

namespace refluent::ir {

/// All of its `Value`s are those of one member, and all of its `Variable`s are those of the batch.
class Batcher {
 public:
  /// Appends the ops to the innermost open block.
  Batcher(const Program& program, const Loop& members, Size count);

  const Program& program() const { return program_; }
  const Size& count() const { return count_; }
  bool is_batched(const Value* value) const { return variation_.of(value) != Varies::kNot; }

  Variable operator[](Value* value) const { return Access::variable(program_, copier_(value)); }
  /// With an axis for the members, even if they share it.
  Variable stacked(Value* value) const;
  /// Likewise, but it is an error unless the members agree in length.
  Variable evenly_stacked(Value* value) const;
  /// The op's "sizes". One that is a padded length is the longest member's.
  Sizes sizes_of(const Op& op);

 private:
  /// Gives idle members, while it lives, the captures of one that is not. They then fail, or loop, only if that does.
  class Understudies {
   public:
    Understudies(Batcher& batcher, const Variable& is_active, const Values& captures);
    Understudies(const Understudies&) = delete;
    Understudies& operator=(const Understudies&) = delete;
    ~Understudies();

    /// For each member, the one whose values it has.
    const Variable& sources() const { return sources_; }
    Variable of(Value* value) const;

   private:
    Batcher& batcher_;
    Variable sources_;
    std::vector<std::pair<Value*, Variable>> own_;
  };

  void map(const Value* value, const Variable& batch) { copier_.map(value, Access::value(batch)); }
  /// `value`, in the form that `place` has.
  Variable as(Value* value, const Value* place) const { return is_batched(place) ? stacked(value) : (*this)[value]; }
  Size longest(Value* length);

  void run(const Block& block);
  void run_op(const Op& op);
  void run_by_member(const std::vector<const Op*>& ops, const Values& results);
  void run_in_step(const Loop& loop);
  void run_diverging_while(const Loop& loop);
  void run_diverging_scan(const Loop& loop);
  void run_cond(const Op& op);
  Variables run_for_some(Block* branch, const Variable& is_active);
  void run_call(const Op& op, bool sums_over_members = false);
  Variables run_gradient_block(const Op& op, const Variables& arguments, bool is_known);

  Program program_;
  Size count_;
  Variation variation_;
  Copier copier_;
  std::unordered_map<const Value*, Size> longest_;  // By length, in the block that is being run.
};

/// The results of an op without blocks, some of whose inputs are batched.
Variables apply_batch_rule(Batcher& batcher, const Op& op);

/// Each member of one batch or the other, by its flag.
Variable choose_by_member(const Variable& flags, const Variable& if_true, const Variable& if_false);

}  // namespace refluent::ir
