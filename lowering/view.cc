#include "lowering/view.h"

#include <numeric>

namespace refluent::execution {

bool View::is_dense() const {
  uint64_t stride = 1;  // Unsigned, because the other sizes of an empty array may be of any magnitude.
  for (size_t axis = layout.shape.size(); axis-- > 0; stride *= static_cast<uint64_t>(layout.shape[axis])) {
    if (layout.shape[axis] != 1 && static_cast<uint64_t>(layout.strides[axis]) != stride) return false;
  }
  return true;
}

bool View::same_as(const View& other) const {
  return buffer == other.buffer && offset == other.offset && layout.shape == other.layout.shape &&
         kernels::same_addressing(layout.shape, layout.strides, other.layout.strides);
}

View View::permuted(const ir::Integers& axes) const {
  View view = *this;
  for (size_t i = 0; i < axes.size(); ++i) {
    view.layout.shape[i] = layout.shape[axes[i]];
    view.layout.strides[i] = layout.strides[axes[i]];
  }
  return view;
}

View View::sliced(int64_t axis, int64_t start, int64_t count, int64_t step) const {
  View view = *this;
  if (count > 0) view.offset += start * layout.strides[axis];
  if (count > 1) view.layout.strides[axis] *= step;
  view.layout.shape[axis] = count;
  return view;
}

View View::broadcast(const Shape& shape) const {
  View view{buffer, offset, {layout.dtype, shape, kernels::Strides(shape.size())}};
  const size_t added = shape.size() - layout.shape.size();
  for (size_t i = 0; i < layout.shape.size(); ++i) {
    if (layout.shape[i] != 1) view.layout.strides[added + i] = layout.strides[i];
  }
  return view;
}

std::optional<View> View::reshaped(const Shape& shape) const {
  View view{buffer, offset, {layout.dtype, shape, kernels::dense_strides(shape)}};
  if (element_count(shape) == 0) return view;
  // From the last axis, each new one is cut from a run of evenly spaced elements, which grows by one old axis at a
  // time.
  int64_t run = 1;
  int64_t stride = 1;
  size_t old_axis = layout.shape.size();
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (run % shape[axis] != 0) {
      --old_axis;
      if (layout.shape[old_axis] == 1) continue;
      if (run == 1) stride = layout.strides[old_axis];
      if (layout.strides[old_axis] != run * stride) return std::nullopt;
      run *= layout.shape[old_axis];
    }
    view.layout.strides[axis] = stride;
    stride *= shape[axis];
    run /= shape[axis];
  }
  return view;
}

std::optional<View> View::through(const ir::Op& op) const {
  const Shape& shape = op.output()->type.shape;
  const ir::Attributes& attributes = op.attributes;
  if (op.kind == ir::OpKind::kBroadcastTo) return broadcast(shape);
  if (op.kind == ir::OpKind::kPermute) return permuted(attributes.integers("axes"));
  if (op.kind == ir::OpKind::kReshape) return reshaped(shape);
  const int64_t axis = attributes.integer("axis");
  return sliced(axis, attributes.integers("sizes")[0], shape[axis], attributes.integer("step"));
}

kernels::Strides dense_like(const Shape& shape, const kernels::Strides& like) {
  std::vector<size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t axis) { return std::abs(like[axis]); });
  kernels::Strides strides(shape.size());
  int64_t stride = 1;
  for (const size_t axis : order) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

}  // namespace refluent::execution
