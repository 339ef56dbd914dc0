#include "lowering/view.h"

#include <numeric>

namespace refluent::execution {
namespace {

bool is_multiple(int64_t size, int64_t of, ir::Symbols& sizes) {
  return size == of || of == 1 || (size != 1 && sizes.equal(sizes.product(sizes.quotient(size, of), of), size));
}

}  // namespace

bool View::is_dense(ir::Symbols& sizes) const { return has_strides(row_major(layout.shape, sizes), sizes); }

bool View::has_strides(const kernels::Strides& strides, ir::Symbols& sizes) const {
  return address_alike(layout.shape, layout.strides, strides, sizes);
}

bool View::same_as(const View& other, ir::Symbols& sizes) const {
  const auto equal = [&](int64_t a, int64_t b) { return sizes.equal(a, b); };
  return buffer == other.buffer && equal(offset, other.offset) &&
         std::ranges::equal(layout.shape, other.layout.shape, equal) && has_strides(other.layout.strides, sizes);
}

View View::permuted(const ir::Integers& axes) const {
  View view = *this;
  for (size_t i = 0; i < axes.size(); ++i) {
    view.layout.shape[i] = layout.shape[axes[i]];
    view.layout.strides[i] = layout.strides[axes[i]];
  }
  return view;
}

View View::sliced(int64_t axis, int64_t start, int64_t count, int64_t step, ir::Symbols& sizes) const {
  View view = *this;
  if (count != 0 && start != 0) view.offset = sizes.sum(offset, sizes.product(start, layout.strides[axis]));
  if (count != 0 && count != 1) view.layout.strides[axis] = sizes.product(layout.strides[axis], step);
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

std::optional<View> View::reshaped(const Shape& shape, ir::Symbols& sizes) const {
  View view{buffer, offset, {layout.dtype, shape, row_major(shape, sizes)}};
  if (ir::has_no_elements(shape) || is_dense(sizes)) return view;
  // From the last axis, each new one is cut from a run of evenly spaced elements, which grows by one old axis at a
  // time.
  int64_t run = 1;
  int64_t stride = 1;
  size_t old_axis = layout.shape.size();
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (!is_multiple(run, shape[axis], sizes)) {
      --old_axis;
      if (layout.shape[old_axis] == 1) continue;
      if (sizes.equal(run, 1)) stride = layout.strides[old_axis];
      if (!sizes.equal(layout.strides[old_axis], sizes.product(run, stride))) return std::nullopt;
      run = sizes.product(run, layout.shape[old_axis]);
    }
    view.layout.strides[axis] = stride;
    stride = sizes.product(stride, shape[axis]);
    run = sizes.quotient(run, shape[axis]);
  }
  return view;
}

std::optional<View> View::through(const ir::Op& op, ir::Symbols& sizes) const {
  const Shape& shape = op.output()->type.shape;
  const ir::Attributes& attributes = op.attributes;
  if (op.kind == ir::OpKind::kBroadcastTo) return broadcast(shape);
  if (op.kind == ir::OpKind::kPermute) return permuted(attributes.integers("axes"));
  if (op.kind == ir::OpKind::kReshape) return reshaped(shape, sizes);
  const int64_t axis = attributes.integer("axis");
  return sliced(axis, attributes.integers("sizes")[0], shape[axis], attributes.integer("step"), sizes);
}

kernels::Strides row_major(const Shape& shape, ir::Symbols& sizes) {
  kernels::Strides strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = sizes.product(strides[axis], shape[axis]);
  return strides;
}

bool address_alike(const Shape& shape, const kernels::Strides& a, const kernels::Strides& b, ir::Symbols& sizes) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && !sizes.equal(a[axis], b[axis])) return false;
  }
  return true;
}

ir::Integers axes_outwards(const kernels::Strides& strides, ir::Symbols& sizes) {
  const auto length = [&](int64_t axis) {
    return sizes.less(strides[axis], 0) ? sizes.product(strides[axis], -1) : strides[axis];
  };
  ir::Integers axes(strides.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  std::ranges::stable_sort(axes, [&](int64_t a, int64_t b) { return sizes.less(length(a), length(b)); });
  return axes;
}

kernels::Strides dense_in_order(const Shape& shape, std::span<const int64_t> axes, ir::Symbols& sizes) {
  kernels::Strides strides(shape.size());
  int64_t stride = 1;
  for (const int64_t axis : axes) {
    strides[axis] = stride;
    stride = sizes.product(stride, shape[axis]);
  }
  return strides;
}

}  // namespace refluent::execution
