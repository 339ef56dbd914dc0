#pragma once

#include <list>
#include <unordered_map>

#include "lowering/placement.h"

namespace refluent::execution {

/// The view of each value that has been computed, by id.
using Views = std::vector<View>;

/// Gathers the elementwise ops and reductions of one block into regions. A region stays open, and may grow or join
/// others, until something outside it needs one of its values. It reads only what is computed already, so joining two
/// can never make a cycle.
class Fusion {
 public:
  /// `uses` counts, for each value by id, the ops and results that read it.
  Fusion(PlanBuilder& builder, Views& views, const std::vector<int>& uses, const Placement& placement, bool fuses)
      : builder_(builder), views_(views), uses_(uses), placement_(placement), fuses_(fuses) {}

  static bool takes(ir::OpKind kind);
  void add(const ir::Op& op);

  /// Emits the region that computes `value`, if it is still open.
  void finish(const ir::Value* value);

  /// Emits every region but those that may run last, writing each value in `overwrites` over the view given for it, and
  /// returns the values that those give. `finish_in_place` emits them.
  ir::Values finish_all_but(const std::unordered_map<const ir::Value*, View>& overwrites);
  void finish_in_place(const std::unordered_map<const ir::Value*, View>& overwrites);

 private:
  struct Group {
    Shape shape;
    std::vector<const ir::Op*> ops;
  };
  using Groups = std::list<Group>;

  Groups::iterator join(Groups::iterator a, Groups::iterator b);
  /// The values that a group reads from memory, and those that it must write.
  std::pair<ir::Values, ir::Values> boundary(const Group& group) const;
  kernels::Strides preferred_strides(const Shape& shape, const std::vector<View>& inputs) const;
  void emit(Groups::iterator group, const std::unordered_map<const ir::Value*, View>& overwrites = {});

  PlanBuilder& builder_;
  Views& views_;
  const std::vector<int>& uses_;
  const Placement& placement_;
  bool fuses_;
  Groups open_;
  std::unordered_map<const ir::Value*, Groups::iterator> group_of_;
  // For sharing a pass over memory, or the cost of a call: the last op that read each value, and of each small shape.
  std::unordered_map<const ir::Value*, const ir::Value*> last_reader_;
  std::map<Shape, const ir::Value*> last_small_;
};

}  // namespace refluent::execution
