// Reading and writing a few elements of a large array, at a cost that does not depend on the array's size.
#pragma once

#include "passes/emitter.h"

namespace refluent::passes {

/// A kSlice or a kUnslice whose start is an operand, as a kGather or a kScatterAdd, so that one plan serves every
/// start. Null if some size is not known either.
ir::Value* at_run_time_offset(Emitter& emitter, const ir::Op& op, const ir::Type& type);

/// Turns `x + scatter_add(updates)`, and `x - rate * scatter_add(updates)` for a rate that is sure to be finite, into a
/// kAddAt, and applies passes/picked_rows.h. It also checks the indices of an update to an argument beforehand, so that
/// the update can wait for the commit.
bool sparse_updates(ir::Graph& function);

/// Whether the indices of a kAddAt or a kSetAt are sure to be in range.
bool has_checked_indices(const ir::Op& update);

/// What the value is a reshape of, or else the value itself.
const ir::Value* behind_reshapes(const ir::Value* value);

}  // namespace refluent::passes
