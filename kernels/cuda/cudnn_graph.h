// cuDNN's graph API: an operation is described, the library ranks its engines, and one of them becomes a plan.
#pragma once

#include <cudnn.h>

#include <memory>
#include <optional>
#include <span>

#include "kernels/cuda/runtime.h"

namespace refluent::kernels::cuda::cudnn {

/// Copies are the same descriptor. It keeps alive those that it was given.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& other);
  Descriptor& set(cudnnBackendAttributeName_t name, std::span<const int64_t> numbers);
  Descriptor& set(cudnnBackendAttributeName_t name, int64_t number) { return set(name, CUDNN_TYPE_INT64, number); }
  template <typename T>
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const T& value) {
    return set(name, type, 1, static_cast<const void*>(&value));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                  const void* values);

  /// Gives how many values it has written, or with no room how many there are.
  int64_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t room, void* values) const;

  /// False if the library does not support what it describes.
  bool finish() const;
  cudnnBackendDescriptor_t handle() const { return handle_.get(); }

 private:
  std::vector<Descriptor> parts_;
  std::shared_ptr<void> handle_;
};

cudnnDataType_t type_of(DType dtype);

/// The library's state for one stream.
using Handle = std::shared_ptr<cudnnContext>;
Handle start(cudaStream_t stream);

class Plan {
 public:
  struct Limits {
    bool allows_tensor_cores;
    int64_t workspace_bytes;
  };
  /// From the best ranked engine that repeats bit for bit, and that computes sums of products in the operation's type.
  /// Timing the engines would choose differently from one process to the next.
  static std::optional<Plan> choose(const Handle& handle, const Descriptor& operation, const Limits& limits);

  int64_t workspace_bytes() const { return workspace_bytes_; }
  /// A tensor's unique id is its place in `tensors`.
  void run(std::span<void* const> tensors, void* workspace) const;

 private:
  Plan(Handle handle, const Descriptor& configuration);

  Handle handle_;
  Descriptor plan_{CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR};
  int64_t workspace_bytes_ = 0;
};

}  // namespace refluent::kernels::cuda::cudnn
