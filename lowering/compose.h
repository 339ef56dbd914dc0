// Fewer launches for a device with a stream, out of the steps of a plan whose arena is yet to be laid out.
#pragma once

#include "kernels/composer.h"
#include "lowering/arena.h"
#include "lowering/plan.h"

namespace refluent::execution {

/// Makes one step of each loop that the device would rather run whole.
void join_small_loops(kernels::Composer& composer, Plan& plan, std::span<BufferUse> buffers);

/// Makes one step of neighbouring kernels that do not depend on each other.
void join_neighbours(kernels::Composer& composer, Plan& plan, std::span<BufferUse> buffers);

/// Keeps the buffers of a joined step apart in the arena, where one might have taken over from another.
void let_live_together(const Step& step, std::span<BufferUse> buffers);

}  // namespace refluent::execution
