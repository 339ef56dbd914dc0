// What every file needs to call NVIDIA's libraries.
#pragma once

#include <cuda_runtime_api.h>

#include <string>
#include <utility>

#include "base/error.h"
#include "graph/messages.h"

namespace refluent::kernels::cuda {

[[noreturn]] inline void fail(bool is_out_of_memory, const std::string& message) {
  if (is_out_of_memory) throw Error(ErrorKind::kMemory, "out of memory: " + message);
  throw Error(message);
}

/// A library's name for a float type.
template <typename Name>
Name float_name(DType dtype, Name of_float32, Name of_float64, Name of_bfloat16, Name of_float16) {
  if (dtype == DType::kFloat32) return of_float32;
  if (dtype == DType::kFloat64) return of_float64;
  if (dtype == DType::kBFloat16) return of_bfloat16;
  if (dtype == DType::kFloat16) return of_float16;
  ir::refuse_dtype(dtype);
}

/// `doing` completes "failed to ...".
inline void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Another library in the process would otherwise take this error for its own.
  fail(status == cudaErrorMemoryAllocation, fmt::format("the GPU failed to {}: {}", doing, cudaGetErrorString(status)));
}

/// Owns a handle. Destroying one fails only if the GPU is lost or the process is ending, and nothing can be done then.
template <typename Handle, auto kDestroy>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Owned& operator=(Owned&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Owned() {
    if (handle_ != nullptr) kDestroy(handle_);
  }

  /// For the call that creates it.
  Handle* place() { return &handle_; }
  Handle get() const { return handle_; }
  operator Handle() const { return handle_; }

 private:
  Handle handle_ = nullptr;
};

/// What cuBLASLt asks of a workspace, and what CUDA's own allocations have.
inline constexpr int64_t kAlignment = 256;
/// In bytes. No operand needs to be aligned to more.
inline constexpr uint64_t kWidestLoad = 16;

constexpr int64_t ceil_divide(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t aligned(int64_t bytes) { return ceil_divide(bytes, kAlignment) * kAlignment; }

}  // namespace refluent::kernels::cuda
