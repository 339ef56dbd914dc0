#include "lowering/patchwork.h"

namespace refluent::execution {

Patchwork rearranged(const ir::Op& op, const std::vector<Patchwork>& operands, ir::Symbols& sizes) {
  Patchwork result;
  if (op.kind == ir::OpKind::kPermute) {
    const ir::Integers& axes = op.attributes.integers("axes");
    for (const Patch& patch : operands[0]) {
      Shape& start = result.emplace_back(Shape(), patch.view.permuted(axes)).start;
      for (const int64_t axis : axes) start.push_back(patch.start[axis]);
    }
    return result;
  }
  const int64_t axis = op.attributes.integer("axis");
  const int64_t size = op.output()->type.shape[axis];
  int64_t shift = op.kind == ir::OpKind::kSlice ? sizes.product(op.attributes.integers("sizes")[0], -1) : 0;
  for (size_t i = 0; i < operands.size(); shift = sizes.sum(shift, op.inputs[i++]->type.shape[axis])) {
    for (Patch patch : operands[i]) {
      const int64_t start = sizes.sum(patch.start[axis], shift);
      const int64_t end = sizes.sum(start, patch.view.layout.shape[axis]);
      const int64_t first = patch.start[axis] = sizes.less(start, 0) ? 0 : start;
      const int64_t count = sizes.difference(sizes.less(size, end) ? size : end, first);
      if (!sizes.less(0, count) || ir::has_no_elements(patch.view.layout.shape)) continue;
      result.push_back(
          {patch.start, patch.view.sliced(axis, sizes.difference(first, start), sizes.for_axis(count), 1, sizes)});
    }
  }
  return result;
}

}  // namespace refluent::execution
