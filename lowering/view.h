#pragma once

#include <optional>

#include "kernels/device.h"

namespace refluent::execution {

/// Where a plan keeps a value. Rearranging one makes another view of the same buffer, and moves nothing.
struct View {
  int buffer = -1;
  int64_t offset = 0;  // In elements.
  kernels::Layout layout;

  bool valid() const { return buffer >= 0; }
  bool is_dense() const;
  bool same_as(const View& other) const;

  View permuted(const ir::Integers& axes) const;
  View sliced(int64_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  View broadcast(const Shape& shape) const;
  /// Nothing, if no strides give that shape.
  std::optional<View> reshaped(const Shape& shape) const;
  /// The result of an op with the trait kView, or likewise nothing.
  std::optional<View> through(const ir::Op& op) const;
};

/// Dense strides whose axes lie in memory in the same order as those of `like`.
kernels::Strides dense_like(const Shape& shape, const kernels::Strides& like);

}  // namespace refluent::execution
