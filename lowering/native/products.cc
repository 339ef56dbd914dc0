// Small matrix products.
#include "lowering/native/ops.h"

namespace refluent::execution {
namespace {

// More instructions than this would take longer to write than the call of a kernel would ever cost.
constexpr int64_t kMostInstructions = 600;

/// The operands as [batch..., rows, columns, depth].
std::array<Tensor, 2> factors(const UnrolledOp& op) {
  Shape shape = op.type().shape;
  shape.push_back(op.operands[0].shape().back());
  std::array<Tensor, 2> both = {op.operands[0], op.operands[1]};
  for (const int side : {0, 1}) {
    kernels::Layout& layout = both.at(side).view.layout;
    if (side == 1) {
      std::swap(layout.shape.end()[-1], layout.shape.end()[-2]);
      std::swap(layout.strides.end()[-1], layout.strides.end()[-2]);
    }
    layout.shape.insert(layout.shape.end() - 1 - side, 1);
    layout.strides.insert(layout.strides.end() - 1 - side, 0);
    both.at(side).view = both.at(side).view.broadcast(shape);
  }
  return both;
}

}  // namespace

Tensors unroll_product(const UnrolledOp& op) {
  const int64_t count = element_count(op.type().shape);
  const int64_t depth = op.operands[0].shape().back();
  const auto lanes = static_cast<int64_t>(op.builder().target().vector_bytes / size_of(op.type().dtype));
  if (!is_float(op.type().dtype) || depth == 0 || count > kMostInstructions * lanes / depth) return {};
  const auto [left, right] = factors(op);
  Unroller& unroller = op.unroller;
  const Elements a = unroller.elements(left);
  const Elements b = unroller.elements(right);

  // Vectors run along the depth where both operands lie that way and the result has no rows to fill them.
  const bool are_dots = left.view.layout.strides.back() == 1 && right.view.layout.strides.back() == 1;
  if (depth >= lanes && (count < lanes / 2 || (are_dots && op.type().shape.back() < lanes))) {
    return {Unroller::tensor(unroller.reduce(ir::OpKind::kAdd, unroller.map(ir::OpKind::kMultiply, a, b), depth, 1),
                             op.type().shape)};
  }
  const auto term = [&](const Elements& factor, int64_t k) {
    Elements picked{factor.dtype};
    picked.lanes.reserve(count);
    for (int64_t i = 0; i < count; ++i) picked.lanes.push_back(factor.lanes[(i * depth) + k]);
    return picked;
  };
  // Enough chains of sums to hide their latency.
  constexpr int64_t kChains = 8;
  const int64_t sums = std::clamp<int64_t>(std::min(kChains * lanes / count, depth / 4), 1, kChains);
  Elements all{a.dtype};
  for (int64_t first = 0; first < sums; ++first) {
    Elements sum = unroller.map(ir::OpKind::kMultiply, term(a, first), term(b, first));
    for (int64_t k = first + sums; k < depth; k += sums) sum = unroller.multiply_add(term(a, k), term(b, k), sum);
    all.lanes.insert(all.lanes.end(), sum.lanes.begin(), sum.lanes.end());
  }
  return {Unroller::tensor(unroller.reduce(ir::OpKind::kAdd, std::move(all), sums, count), op.type().shape)};
}

}  // namespace refluent::execution
