// Small matrix products.
#include <algorithm>
#include <bit>

#include "kernels/native/elementwise.h"
#include "lowering/native/ops.h"

namespace refluent::execution {
namespace {

using native::Value;
using native::Values;

// In multiplications of vectors. Up to the first, a product is written out. Up to the second it is loops, and beyond
// that a kernel gains more from threads and caches than its call costs.
constexpr int64_t kMostUnrolled = 96;
constexpr int64_t kMostLooped = 8192;
// It takes so many independent sums to keep the multipliers busy.
constexpr int64_t kChains = 8;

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

Tensor unrolled(const UnrolledOp& op, int64_t lanes) {
  const int64_t count = element_count(op.type().shape);
  const int64_t depth = op.operands[0].shape().back();
  const auto [left, right] = factors(op);
  Unroller& unroller = op.unroller;
  const Elements a = unroller.elements(left);
  const Elements b = unroller.elements(right);

  // Vectors run along the depth where both operands lie that way and the result has no rows to fill them.
  const bool are_dots = left.view.layout.strides.back() == 1 && right.view.layout.strides.back() == 1;
  if (depth >= lanes && (count < lanes / 2 || (are_dots && op.type().shape.back() < lanes))) {
    return Unroller::tensor(
        unroller.reduce(ir::OpKind::kAdd, unroller.multiply_add(a, b, unroller.zeros_like(a)), depth, 1),
        op.type().shape);
  }
  const auto term = [&](const Elements& factor, int64_t k) {
    Elements picked{factor.dtype};
    picked.lanes.reserve(count);
    for (int64_t i = 0; i < count; ++i) picked.lanes.push_back(factor.lanes[(i * depth) + k]);
    return picked;
  };
  const int64_t sums = std::clamp<int64_t>(std::min(kChains * lanes / count, depth / 4), 1, kChains);
  Elements all{a.dtype};
  for (int64_t first = 0; first < sums; ++first) {
    Elements sum = unroller.zeros_like(term(a, first));
    for (int64_t k = first; k < depth; k += sums) sum = unroller.multiply_add(term(a, k), term(b, k), sum);
    all.lanes.insert(all.lanes.end(), sum.lanes.begin(), sum.lanes.end());
  }
  return Unroller::tensor(unroller.reduce(ir::OpKind::kAdd, std::move(all), sums, count), op.type().shape);
}

/// A product of two matrices, tile by tile. Each tile is a loop over the depth, with its sums in registers.
class LoopedProduct {
 public:
  /// Both are in memory, and the rows of `b` are contiguous.
  LoopedProduct(Unroller& unroller, Tensor a, Tensor b, int64_t lanes)
      : builder_(unroller.builder()),
        a_(std::move(a)),
        b_(std::move(b)),
        columns_(b_.shape()[1]),
        type_{native::element_of(a_.dtype()),
              static_cast<int>(std::min<uint64_t>(lanes, std::bit_ceil<uint64_t>(columns_)))},
        results_{a_.dtype(), Lanes(a_.shape()[0] * columns_)} {
    const int64_t most_sums = builder_.target().vector_registers > 16 ? 16 : 10;
    const int64_t rows = a_.shape()[0];
    const int64_t vectors = (columns_ + type_.lanes - 1) / type_.lanes;
    const int64_t wide = std::min(vectors, std::max(most_sums / 4, most_sums / rows));
    const int64_t tiles = (rows + (most_sums / wide) - 1) / (most_sums / wide);
    for (int64_t first = 0; first < vectors; first += wide) {
      for (int64_t tile = 0; tile < tiles; ++tile)
        add_tile(rows * tile / tiles, rows * (tile + 1) / tiles, first, std::min(wide, vectors - first));
    }
  }

  Tensor result() && { return Unroller::tensor(std::move(results_), {a_.shape()[0], columns_}); }

 private:
  void add_tile(int64_t top, int64_t bottom, int64_t first, int64_t vectors) {
    const int64_t depth = b_.shape()[0];
    const int64_t each = (bottom - top) * vectors;
    int64_t chains = std::max<int64_t>(kChains / each, 1);
    while (depth % chains != 0) --chains;
    Values sums(1 + (chains * each), builder_.number(type_, 0));
    sums[0] = builder_.word(0);
    // Nothing is stored within the loop, and no read can leave it, since each depends on its index.
    sums = builder_.loop(builder_.word(depth), sums, false, [&](const Values& carries) {
      const auto at = [&](const Tensor& matrix, size_t depth_axis, int64_t chain, int64_t place) {
        const kernels::Strides& strides = matrix.view.layout.strides;
        native::Address address = matrix.address();
        address.index = carries[0] * builder_.word(strides[depth_axis]);
        return address +
               (((chain * strides[depth_axis]) + (place * strides[1 - depth_axis])) * bytes_of(type_.element));
      };
      Values next = {carries[0] + builder_.word(chains)};
      for (int64_t i = 0; i < chains * each; ++i) {
        const int64_t column = (first + (i % vectors)) * type_.lanes;
        const Value count = columns_ - column < type_.lanes ? builder_.word(columns_ - column) : Value();
        const Value factor =
            builder_.read(type_, at(a_, 1, i / each, top + (i % each / vectors)), {}, native::Access::kRepeated);
        next.push_back(multiply_add(factor, builder_.read(type_, at(b_, 0, i / each, column), count), carries[1 + i]));
      }
      return next;
    });
    for (int64_t i = 0; i < each; ++i) {
      Value sum = sums[1 + i];
      for (int64_t chain = 1; chain < chains; ++chain) sum = sum + sums[1 + (chain * each) + i];
      const int64_t column = (first + (i % vectors)) * type_.lanes;
      for (int lane = 0; lane < type_.lanes && column + lane < columns_; ++lane)
        results_.lanes[((top + (i / vectors)) * columns_) + column + lane] = {sum.node, lane};
    }
  }

  native::Builder& builder_;
  const Tensor a_, b_;
  const int64_t columns_;
  const native::Type type_;
  Elements results_;
};

Tensor transposed(const Tensor& matrix) { return matrix.with(matrix.view.permuted({1, 0})); }

Tensor looped(const UnrolledOp& op, const Tensor& a, const Tensor& b, int64_t lanes) {
  const bool has_rows = b.in_memory() && b.view.layout.strides[1] == 1;
  return LoopedProduct(op.unroller, op.unroller.spilled(a), has_rows ? b : copied(op, b, {}), lanes).result();
}

}  // namespace

Tensors unroll_product(const UnrolledOp& op) {
  constexpr int64_t kShortRow = 4;
  constexpr int64_t kMostSums = 128;
  const Shape& shape = op.type().shape;
  const int64_t count = element_count(shape);
  const int64_t depth = op.operands[0].shape().back();
  const auto lanes = static_cast<int64_t>(op.builder().target().vector_bytes / size_of(op.type().dtype));
  if (is_narrow(op.type().dtype)) return {};
  if (!is_float(op.type().dtype) || depth == 0 || count > std::min(kMostLooped / depth, kMostSums) * lanes) return {};
  const int64_t work = count * depth / lanes;
  if (work > kMostUnrolled && shape.size() == 2) {
    const Tensor& a = op.operands[0];
    const Tensor& b = op.operands[1];
    if (shape[1] >= kShortRow) return {looped(op, a, b, lanes)};
    if (shape[0] >= kShortRow && op.is_invariant(a))
      return {transposed(looped(op, transposed(b), transposed(a), lanes))};
  }
  // A kernel takes a batch one small matrix at a time.
  return work <= 4 * kMostUnrolled ? Tensors{unrolled(op, lanes)} : Tensors();
}

}  // namespace refluent::execution
