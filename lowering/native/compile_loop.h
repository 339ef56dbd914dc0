#pragma once

#include "lowering/native/translation.h"

namespace refluent::execution {

/// Its kernel is a `CompiledLoop`, or is null if the code would be too long. Loops that differ only in how many steps
/// they take share one.
KernelCache::Shared compile_loop(KernelCache& kernels, const LoopRequest& request);

}  // namespace refluent::execution
