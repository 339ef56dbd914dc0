#pragma once

#include <memory>

#include "kernels/stream.h"

namespace refluent::execution {

/// Hands out arrays whose memory comes back when their last copy is gone, on any thread. Fresh pages from the system
/// cost more than most kernels that would fill them.
class ArrayPool {
 public:
  /// Of a device's memory, or else of the host's.
  explicit ArrayPool(kernels::Memory* memory = nullptr);

  Array take(DType dtype, Shape shape);
  /// New memory, which does not come back. If a device has too little, the pool first gives up what it keeps.
  Array allocate(DType dtype, const Shape& shape);
  /// Frees the memory that has come back.
  void clear();

 private:
  struct Shelf;

  kernels::Memory* memory_;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace refluent::execution
