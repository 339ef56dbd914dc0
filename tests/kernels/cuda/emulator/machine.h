// An imitation of a GPU, which tests preload in front of NVIDIA's libraries. It ends the process at any misuse.
//
// It is as unhelpful as a GPU may be: the host cannot touch its memory, which starts as NaN, and no work runs until
// something waits for it.
#pragma once

#include <cuda_runtime_api.h>
#include <library_types.h>

#include <cstdint>
#include <functional>
#include <string>

namespace emulator {

void require(bool condition, const char* rule);

/// Adds to a figure that tests can read with `emulator_count`.
void count(const char* name, int64_t amount = 1);

/// Whether a test has asked, with `emulator_inject`, for this to go wrong. It does so once.
bool takes_fault(const char* name);

/// Such as 90, for sm_90. REFLUENT_EMULATOR_ARCHITECTURE may say another.
int architecture();

/// While it is stalled, a stream never empties.
void stall(cudaStream_t stream, bool is_stalled);

/// Puts work on a stream, or into the graph that the stream is capturing. One piece of work runs at a time.
/// It fails if the capture has been spoiled.
cudaError_t queue(cudaStream_t stream, std::function<void()> work);
void require_no_capture();

/// Where the elements at a device's address really lie. Only queued work may ask.
void* locate(const void* address, size_t bytes);
template <typename T>
T* locate_elements(const void* address, int64_t count) {
  require(reinterpret_cast<uintptr_t>(address) % sizeof(T) == 0, "elements must be aligned to their size");
  return static_cast<T*>(locate(address, count * sizeof(T)));
}

/// Calls `function` with a zero of the C++ type of the elements.
template <typename Function>
void dispatch(cudaDataType_t type, const Function& function) {
  if (type == CUDA_R_32F) return function(float{});
  if (type == CUDA_R_64F) return function(double{});
  if (type == CUDA_R_16F) return function(_Float16{});
  require(type == CUDA_R_16BF, "elements must be floats");
  function(__bf16{});
}

/// Fills a workspace with NaN, as a library might.
void spoil(const void* address, size_t bytes);

/// A function of one of NVIDIA's libraries, for the calls that need no GPU.
void* original(const char* library, const char* name);
#define ORIGINAL(library, function) reinterpret_cast<decltype(&function)>(emulator::original(library, #function))

}  // namespace emulator
