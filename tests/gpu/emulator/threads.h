#pragma once

#include <functional>

namespace emulator {

/// Calls `kernel` on each thread of each block. Successive calls go through them in opposite orders.
void run_grid(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

}  // namespace emulator
