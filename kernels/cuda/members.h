// Whether the members of a batch can each go their own way through a loop, as under `vmap`.
#pragma once

#include <map>
#include <optional>

#include "kernels/composer.h"
#include "kernels/cuda/source.h"

namespace refluent::kernels::cuda {

/// What each call of a nest does.
using WorksOfCalls = std::map<const LoopNest::Statement*, std::vector<Work>>;

/// Nothing, unless the members fill several blocks, and none touches what another writes. A region that does not have
/// them along its first axis is common to all: each block repeats it, in its own shared memory.
std::optional<Members> independent_members(const LoopNest& nest, const WorksOfCalls& calls);

}  // namespace refluent::kernels::cuda
