// Buffer reuse: the one analysis of which results are written over what they replace.
#pragma once

#include "graph/edits.h"
#include "lowering/schedule.h"

namespace refluent::execution {

/// What the value is a view of, or else the value itself.
const ir::Value* storage_of(const ir::Value* value);

/// A task takes over the memory of a value that nothing reads after it: an update that of its base, and a loop or a
/// branch that of an array which it only updates. A carry that goes round in this way keeps one buffer.
///
/// An argument is read again if the run fails, so only the commit may write over one. The schedule comes with
/// candidates in its `commit`, and those that do not qualify join its tasks.
void reuse_buffers(Schedule& schedule, const Overwrites& overwrites, const ir::Uses& uses);

}  // namespace refluent::execution
