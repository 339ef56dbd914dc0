// The machine's limits. Linux grants more memory than it has, and kills the process that uses it, so arrays are
// counted.
#pragma once

#include <filesystem>
#include <memory>

namespace refluent::ir {

/// Bytes that begin on a cache line, or null if the process may not have that many more. Failing to get a small
/// block is `std::bad_alloc`, as it is anywhere else.
std::shared_ptr<void> allocate(size_t bytes);

/// What `allocate` has given and not got back, leaving out small blocks.
size_t allocated_bytes();

/// The machine's memory and swap, or less if a control group of this process says so. Tests pass another `root`.
size_t memory_limit(const std::filesystem::path& root = "/");

/// `processors`, or as many as a control group's quota of time keeps busy, rounded up, if that is fewer.
int processor_limit(int processors, const std::filesystem::path& root = "/");

}  // namespace refluent::ir
