#pragma once

#include "kernels/native/routine.h"

namespace refluent::kernels::native {

/// Drops what no statement needs, gives each node its block, outside every loop that it does not depend on, and orders
/// each block so that independent chains overlap.
void put_in_order(Routine& routine, const Target& target);

/// About how many cycles the node keeps the processor busy, where others overlap it.
double cycles_of(const Routine& routine, const Node& node);

}  // namespace refluent::kernels::native
