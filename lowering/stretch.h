#pragma once

#include "lowering/plan.h"

namespace refluent::execution {

/// Gathers into stretches, at any depth, the steps between which the host has nothing to decide.
void gather_stretches(Steps& steps);

}  // namespace refluent::execution
