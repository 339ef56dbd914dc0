// Counts allocations, and makes one fail, by replacing the global `operator new` of the test that links this.
#pragma once

#include <atomic>
#include <cstdint>

namespace refluent::testing {

extern std::atomic<int64_t> allocations;
/// Those of arrays that are no scalars. The arena is one.
extern std::atomic<int64_t> array_allocations;

/// While this lives, the allocation with the given number, counted from 0 over all threads, fails.
class FailingAllocation {
 public:
  explicit FailingAllocation(int64_t number);
  FailingAllocation(const FailingAllocation&) = delete;
  FailingAllocation& operator=(const FailingAllocation&) = delete;
  ~FailingAllocation();
};

}  // namespace refluent::testing
