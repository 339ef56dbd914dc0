// Turns a loop of a schedule, with the loops and branches in it, into a routine.
#pragma once

#include "lowering/native/compiled_loop.h"
#include "lowering/native/ops.h"
#include "lowering/schedule.h"

namespace refluent::execution {

/// How the plan gives a loop one of its inputs or captures.
struct LoopOperand {
  kernels::Layout layout;
  Array known = {};  // Its elements, or one that they all equal, if they are few and no run can change them.
};

struct LoopRequest {
  const Task& task;
  /// The inputs, a scan's length if no input gives it, and then the captures. A carry that stays is dense, and is its
  /// own output.
  std::vector<LoopOperand> operands;
};

struct Translated {
  native::Routine routine;
  std::unique_ptr<CompiledLoop> loop;  // All but its code.
  double cycles;                       // An estimate, to compare with another translation's.
  int64_t least_packed;
};

/// The limits are those of `Unroller`. Gives nothing if the routine would be too long.
std::optional<Translated> translate(KernelCache& kernels, const LoopRequest& request, int64_t most_scalars,
                                    size_t most_nodes);

/// Whether each step updates the carry where it lies.
inline bool stays(const Task& task, size_t carry) { return !task.stays.empty() && task.stays[carry]; }

}  // namespace refluent::execution
