#pragma once

#include "lowering/kernel_cache.h"
#include "lowering/plan.h"
#include "lowering/schedule.h"

namespace refluent::execution {

/// Binds a schedule to the sizes that its values have now: it chooses strides, compiles kernels and lays out the arena.
Plan lower(KernelCache& kernels, const Schedule& schedule);

}  // namespace refluent::execution
