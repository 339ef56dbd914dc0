#include "lowering/patchwork.h"

#include <algorithm>

#include "graph/symbols.h"

namespace refluent::execution {

Patchwork rearranged(const ir::Op& op, const std::vector<Patchwork>& operands) {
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
  int64_t shift = op.kind == ir::OpKind::kSlice ? -op.attributes.integers("sizes")[0] : 0;
  for (size_t i = 0; i < operands.size(); shift += op.inputs[i++]->type.shape[axis]) {
    for (Patch patch : operands[i]) {
      const int64_t start = patch.start[axis] + shift;
      const int64_t first = patch.start[axis] = std::max<int64_t>(start, 0);
      const int64_t end = std::min(start + patch.view.layout.shape[axis], op.output()->type.shape[axis]);
      if (first >= end || ir::has_no_elements(patch.view.layout.shape)) continue;
      result.push_back({patch.start, patch.view.sliced(axis, first - start, end - first)});
    }
  }
  return result;
}

}  // namespace refluent::execution
