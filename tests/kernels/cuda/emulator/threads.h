#pragma once

#include <functional>

namespace emulator {

/// Calls `kernel` on each thread of each block. It takes blocks, warps and lanes in order, or backwards.
void run_grid(unsigned blocks, unsigned threads, bool backwards, const std::function<void()>& kernel);

}  // namespace emulator
