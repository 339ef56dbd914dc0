#pragma once

#include <unordered_map>

#include "lowering/plan_builder.h"
#include "lowering/schedule.h"

namespace refluent::execution {

/// A place that a value must end up in: a result, a carry, a step of a stack, a piece of a concatenation.
struct Destination {
  View view;
  /// Shared with the destinations that are the same memory seen through a reshape or a permutation.
  std::shared_ptr<bool> filled = std::make_shared<bool>(false);
};

/// Tells the ops of one block where their results are going, so that they can write them there and save a copy.
class Placement {
 public:
  /// `results` holds a destination for each result, or one whose view is not valid.
  Placement(PlanBuilder& builder, const Schedule& schedule, const std::vector<Destination>& results);

  std::span<const Destination> of(const ir::Value* value) const;
  /// For a kConcat: where each operand goes. The first of its own destinations is the whole.
  const std::vector<Destination>& pieces(const ir::Op& concat) const { return pieces_.at(&concat); }
  /// Whether the kConcat is never made, since only regions read it and they can read its pieces.
  bool is_in_pieces(const ir::Op& concat) const { return !pieces_.contains(&concat); }

 private:
  void pass_on(const ir::Op& op);

  PlanBuilder& builder_;
  std::unordered_map<const ir::Value*, std::vector<Destination>> destinations_;
  std::unordered_map<const ir::Op*, std::vector<Destination>> pieces_;
};

}  // namespace refluent::execution
