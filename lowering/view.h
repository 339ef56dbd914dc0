#pragma once

#include <optional>

#include "graph/symbols.h"
#include "kernels/device.h"

namespace refluent::execution {

/// Where a plan keeps a value. Rearranging one makes another view of the same buffer, and moves nothing. Its offset,
/// sizes and strides may be symbols of `sizes`. A stride that is a symbol is never 0 or 1.
struct View {
  int buffer = -1;
  int64_t offset = 0;  // In elements.
  kernels::Layout layout;

  bool valid() const { return buffer >= 0; }
  bool is_dense(ir::Symbols& sizes) const;
  bool has_strides(const kernels::Strides& strides, ir::Symbols& sizes) const;
  bool same_as(const View& other, ir::Symbols& sizes) const;

  View permuted(const ir::Integers& axes) const;
  View sliced(int64_t axis, int64_t start, int64_t count, int64_t step, ir::Symbols& sizes) const;
  View broadcast(const Shape& shape) const;
  /// Nothing, if no strides give that shape.
  std::optional<View> reshaped(const Shape& shape, ir::Symbols& sizes) const;
  /// The result of an op with the trait kView, or likewise nothing.
  std::optional<View> through(const ir::Op& op, ir::Symbols& sizes) const;
};

/// `kernels::dense_strides` and `kernels::same_addressing`, for symbols too.
kernels::Strides row_major(const Shape& shape, ir::Symbols& sizes);
bool address_alike(const Shape& shape, const kernels::Strides& a, const kernels::Strides& b, ir::Symbols& sizes);

/// The axes, from the one with the shortest stride to the one with the longest.
ir::Integers axes_outwards(const kernels::Strides& strides, ir::Symbols& sizes);
/// Dense strides whose axes lie in memory in such an order.
kernels::Strides dense_in_order(const Shape& shape, std::span<const int64_t> axes, ir::Symbols& sizes);

}  // namespace refluent::execution
