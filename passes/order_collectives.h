#pragma once

#include "passes/fragment.h"

namespace refluent::passes {

/// A copy of the fragment in which each all_reduce depends on the one before it, and one more result on the last.
///
/// Ranks plan for their own feed shapes, so one might merge, hoist, reorder or drop an all_reduce that another keeps.
/// No pass can do that to a chain of dependencies, and so none needs to know of ranks. The chain is made from the
/// declared types alone, which every rank shares.
///
/// With `overlaps`, one whose operand is ready before costly ops that it need not wait for begins then, and ends where
/// it stood.
Function order_collectives(const Fragment& fragment, bool overlaps = false);

}  // namespace refluent::passes
