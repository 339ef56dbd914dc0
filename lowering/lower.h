#pragma once

#include "lowering/plan.h"
#include "passes/fragment.h"

namespace refluent::execution {

/// For some results, by place: the argument that the result may be written over.
using Overwrites = std::map<size_t, const ir::Value*>;

/// Whether every size in the op, and in its blocks, is known. With `may_grow`, a while loop may also stack outputs.
bool is_plannable(const ir::Op& op, bool may_grow = false);

/// Turns ops of a specialised function, all of them plannable, into a plan.
Plan lower(kernels::Device& device, bool fuses, const passes::Fragment& fragment, const Overwrites& overwrites);

}  // namespace refluent::execution
