#pragma once

#include "lowering/blueprint.h"
#include "lowering/schedule.h"

namespace refluent::execution {

/// Fills in an empty blueprint: it chooses the strides and the kernels of a schedule, and where each value goes.
void lower(KernelCache& kernels, const Schedule& schedule, Blueprint& blueprint);

/// The plan of a schedule that has no symbols.
Plan lower(KernelCache& kernels, const Schedule& schedule);

}  // namespace refluent::execution
