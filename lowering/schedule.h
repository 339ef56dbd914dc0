// What a plan does, and in which order. It depends on no size that is a symbol, so many plans can share one.
#pragma once

#include <map>

#include "kernels/device.h"
#include "passes/fragment.h"

namespace refluent::execution {

/// Elementwise ops and the reductions that close them, which run as one kernel.
struct Group {
  const ir::Value* domain = nullptr;  // Has the region's shape.
  std::vector<const ir::Op*> ops;
  ir::Values inputs;   // Those that it reads from memory.
  ir::Values outputs;  // Those that it must write.
  /// Without their constants, which are the elements of `immediates`, in order.
  std::vector<kernels::Region::Instruction> instructions;
  ir::Values immediates;
  std::vector<kernels::Region::Output> writes;  // For each output, without its layout.
};

struct Schedule;

struct Task {
  enum class Kind : uint8_t {
    kKnown,   // A constant, or a scalar that follows from sizes. It is computed while the plan is made.
    kZeros,   // An op with no elements to compute or to add up.
    kRegion,  // A group.
    kOp,      // Any other.
  };

  /// Calls `visit` on each value that it reads from memory.
  template <typename Visit>
  void for_each_read(const Visit& visit) const {
    for (const ir::Value* value : kind == Kind::kRegion ? group.inputs : op->inputs) visit(value);
    if (kind != Kind::kOp) return;
    for (const ir::Value* value : op->captures) visit(value);
  }

  Kind kind = Kind::kOp;
  const ir::Op* op = nullptr;
  Group group = {};
  std::vector<Schedule> blocks;
  bool reads_index = false;  // For a loop.

  // The rest is decided by lowering/reuse.h.

  /// By the place of an output: the value whose memory it takes over.
  std::map<size_t, const ir::Value*> bases = {};
  /// For a loop: the carries that each step updates in place, and that need no second buffer.
  std::vector<bool> stays = {};
};

/// For some results, by place: the argument that the result may be written over.
using Overwrites = std::map<size_t, const ir::Value*>;

struct Schedule {
  std::vector<Task> tasks;
  ir::Values results;

  // The rest is for a whole fragment.

  ir::Values arguments;
  size_t value_count = 0;
  /// Tasks that cannot fail, and that run only once all else has succeeded; and the results that they write.
  std::vector<Task> commit;
  Overwrites overwritten;
};

/// Orders and fuses the ops of a fragment, all of which must be plannable.
Schedule make_schedule(const passes::Fragment& fragment, const Overwrites& overwrites, bool fuses);

}  // namespace refluent::execution
