#pragma once

#include "lowering/plan.h"
#include "lowering/schedule.h"

namespace refluent::execution {

/// Binds a schedule to the sizes that its values have now: it chooses strides, compiles kernels and lays out the arena.
Plan lower(kernels::Device& device, const Schedule& schedule);

}  // namespace refluent::execution
