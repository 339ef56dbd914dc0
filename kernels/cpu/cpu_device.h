#pragma once

#include <memory>

#include "kernels/device.h"

namespace refluent::kernels {

/// The host's processor, with so many threads; or with one for each processor that the process may run on, for zero.
/// Its results repeat bit for bit on the same processor with the same number of threads.
std::unique_ptr<Device> make_cpu_device(int threads, bool generates_code = true);

}  // namespace refluent::kernels
