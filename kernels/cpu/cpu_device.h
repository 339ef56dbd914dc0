#pragma once

#include <memory>

#include "kernels/device.h"

namespace refluent::kernels {

/// The host's processor, with so many threads; or with one for each processor that the process may run on, for zero.
/// Its results repeat bit for bit on the same processor with the same number of threads.
std::unique_ptr<Device> make_cpu_device(int threads, bool generates_code = true);

/// The system clears a page when it is first touched. Left to the kernels, which fill a stack row by row, all threads
/// would wait for each huge page together. Here each of a CPU device's threads clears pages of its own.
void touch_pages(Device& cpu, const Array& fresh);

}  // namespace refluent::kernels
