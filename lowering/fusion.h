#pragma once

#include <list>
#include <optional>

#include "graph/edits.h"
#include "graph/symbols.h"
#include "lowering/schedule.h"

namespace refluent::execution {

/// A group that may still grow.
struct OpenGroup {
  const ir::Value* domain;
  std::vector<const ir::Op*> ops;
};
using OpenGroups = std::list<OpenGroup>;

/// What the blocks of one schedule share.
struct Scheduling {
  const ir::Uses uses;
  ir::Symbols& symbols;
  bool fuses;

  struct Note {
    bool is_known = false;  // A task of the kind kKnown gives it.
    bool is_last = false;   // Only an update needs it, element for element, so it can wait for the commit.
    std::optional<OpenGroups::iterator> group;
    const ir::Value* last_reader = nullptr;  // For sharing a pass over memory.
  };
  Note& operator[](const ir::Value* value) { return notes[value->id]; }
  std::vector<Note> notes;
};

/// Gathers the elementwise ops and reductions of one block into groups. A group stays open, and may grow or join
/// others, until something outside it needs one of its values. It reads only what is computed already, so joining two
/// can never make a cycle.
class Fusion {
 public:
  /// A group that is finished is appended to `tasks`.
  Fusion(Scheduling& whole, std::vector<Task>& tasks) : whole_(whole), tasks_(tasks) {}

  static bool takes(ir::OpKind kind);
  void add(const ir::Op& op);
  /// Finishes the group that computes `value`, if it is still open.
  void finish(const ir::Value* value);
  void finish_all();

 private:
  OpenGroups::iterator join(OpenGroups::iterator a, OpenGroups::iterator b);
  bool is_small(const Shape& shape) const;
  void join_small_updates();
  bool is_immediate(const ir::Value* value) const;
  void close(OpenGroups::iterator open);

  Scheduling& whole_;
  std::vector<Task>& tasks_;
  OpenGroups open_;
  // For sharing the cost of a call: the last result of each small shape.
  std::map<Shape, const ir::Value*> last_small_;
};

}  // namespace refluent::execution
