// Machine code for the host's processor.
#pragma once

#include <memory>

#include "kernels/native/routine.h"

namespace refluent::kernels::cpu {

/// It has no vectors unless the processor is an x86-64 with AVX2 or AVX-512, and the system lets generated code run.
native::Target host_target();

/// Of a routine that has been put in order.
std::unique_ptr<native::Code> assemble(const native::Routine& routine, const native::Target& target);

}  // namespace refluent::kernels::cpu
