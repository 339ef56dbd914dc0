#pragma once

#include <memory>

#include "graph/array.h"

namespace refluent::execution {

/// Hands out arrays whose memory comes back when their last copy is gone, on any thread. Fresh pages from the system
/// cost more than most kernels that would fill them.
class ArrayPool {
 public:
  ArrayPool();

  Array take(DType dtype, Shape shape);

 private:
  struct Shelf;

  std::shared_ptr<Shelf> shelf_;
};

}  // namespace refluent::execution
