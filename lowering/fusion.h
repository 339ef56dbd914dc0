#pragma once

#include <list>
#include <unordered_map>

#include "graph/edits.h"
#include "graph/symbols.h"
#include "lowering/schedule.h"

namespace refluent::execution {

/// What the blocks of one schedule share.
struct Scheduling {
  const ir::Uses uses;
  ir::Symbols& symbols;
  bool fuses;
  std::vector<bool> is_known;  // By id: whether a task of the kind kKnown gives the value.
};

/// Gathers the elementwise ops and reductions of one block into groups. A group stays open, and may grow or join
/// others, until something outside it needs one of its values. It reads only what is computed already, so joining two
/// can never make a cycle.
class Fusion {
 public:
  /// A group that is finished is appended to `tasks`.
  Fusion(const Scheduling& whole, std::vector<Task>& tasks) : whole_(whole), tasks_(tasks) {}

  static bool takes(ir::OpKind kind);
  void add(const ir::Op& op);
  /// Finishes the group that computes `value`, if it is still open.
  void finish(const ir::Value* value);
  void finish_all();

 private:
  struct Open {
    const ir::Value* domain;
    std::vector<const ir::Op*> ops;
  };
  using Groups = std::list<Open>;

  Groups::iterator join(Groups::iterator a, Groups::iterator b);
  bool is_immediate(const ir::Value* value) const;
  void close(Groups::iterator open);

  const Scheduling& whole_;
  std::vector<Task>& tasks_;
  Groups open_;
  std::unordered_map<const ir::Value*, Groups::iterator> group_of_;
  // For sharing a pass over memory, or the cost of a call: the last op that read each value, and of each small shape.
  std::unordered_map<const ir::Value*, const ir::Value*> last_reader_;
  std::map<Shape, const ir::Value*> last_small_;
};

}  // namespace refluent::execution
