#include "tests/executor/allocations.h"

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>

namespace refluent::testing {
namespace {

std::atomic<int64_t> doomed = -1;

void* try_to_allocate(size_t bytes, std::align_val_t alignment = std::align_val_t{alignof(std::max_align_t)}) {
  void* memory = nullptr;
  if (allocations++ == doomed) return nullptr;
  return posix_memalign(&memory, static_cast<size_t>(alignment), std::max<size_t>(bytes, 1)) == 0 ? memory : nullptr;
}

void* or_throw(void* memory) { return memory != nullptr ? memory : throw std::bad_alloc(); }

}  // namespace

std::atomic<int64_t> allocations = 0;
std::atomic<int64_t> array_allocations = 0;

FailingAllocation::FailingAllocation(int64_t number) { doomed = allocations + number; }
FailingAllocation::~FailingAllocation() { doomed = -1; }

}  // namespace refluent::testing

using refluent::testing::or_throw;
using refluent::testing::try_to_allocate;

void* operator new(size_t bytes) { return or_throw(try_to_allocate(bytes)); }
void* operator new(size_t bytes, std::align_val_t alignment) { return or_throw(try_to_allocate(bytes, alignment)); }
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept { return try_to_allocate(bytes); }
// Arrays are all that the executor allocates through this one.
void* operator new(size_t bytes, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
  refluent::testing::array_allocations += bytes > sizeof(int64_t) ? 1 : 0;
  return try_to_allocate(bytes, alignment);
}

// AddressSanitizer's own would object to memory that its `new` did not give.
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
