#include "lowering/layouts.h"

#include <algorithm>

namespace refluent::execution {
namespace {

using enum ir::OpKind;

// Such as the differences between points in space, whose rows would leave most of each vector empty.
bool has_short_rows(const Shape& shape, ir::Symbols& sizes) {
  constexpr int64_t kShort = 7;
  constexpr int64_t kLong = 32;
  return shape.size() >= 2 && sizes.less(1, shape.back()) && !sizes.less(kShort, shape.back()) &&
         !sizes.less(shape.end()[-2], kLong);
}

// With the last axis outermost.
kernels::Strides in_planes(Shape shape, ir::Symbols& sizes) {
  shape.pop_back();
  kernels::Strides strides = row_major(shape, sizes);
  strides.push_back(sizes.count(shape));
  return strides;
}

kernels::Strides dense_like(const Shape& shape, const kernels::Strides& like, ir::Symbols& sizes) {
  return dense_in_order(shape, axes_outwards(like, sizes), sizes);
}

}  // namespace

kernels::Strides preferred_strides(const Shape& shape, std::span<const View* const> inputs, ir::Symbols& sizes) {
  const auto is_whole = [&](const View* input) { return input->layout.shape == shape; };
  if (std::ranges::none_of(inputs, is_whole) && has_short_rows(shape, sizes)) return in_planes(shape, sizes);
  if (std::ranges::all_of(inputs, [&](const View* input) { return input->is_dense(sizes); })) return {};
  const kernels::Strides by_rows = row_major(shape, sizes);
  std::optional<kernels::Strides> choice;
  for (const View* input : inputs) {
    const kernels::Strides strides = input->broadcast(shape).layout.strides;
    const bool whole =
        std::ranges::equal(shape, strides, [](int64_t size, int64_t stride) { return size == 1 || stride != 0; });
    if (!whole) continue;
    kernels::Strides dense = dense_like(shape, strides, sizes);
    if (shape.size() >= 4 && shape[1] != 1 && dense[1] == 1) return dense;
    if (!choice || address_alike(shape, dense, by_rows, sizes)) choice = std::move(dense);
  }
  return choice && !address_alike(shape, *choice, by_rows, sizes) ? *choice : by_rows;
}

// A `vmap` over small vectors cuts them into columns at each step, or joins them from those.
kernels::Strides strides_of_carry(const ir::Loop& loop, const Shape& shape, ir::Symbols& sizes) {
  const auto takes_columns = [&](const ir::Op* op) {
    const ir::Value* whole = op->kind == kConcat ? op->output() : op->kind == kSlice ? op->inputs[0] : nullptr;
    return whole != nullptr && whole->type.shape == shape && op->attributes.integer("axis") == whole->type.rank() - 1;
  };
  return has_short_rows(shape, sizes) && std::ranges::any_of(loop.body.ops, takes_columns) ? in_planes(shape, sizes)
                                                                                           : row_major(shape, sizes);
}

kernels::Strides strides_of_patchwork(const Patchwork& patches, const Shape& shape, ir::Symbols& sizes) {
  if (has_short_rows(shape, sizes) && sizes.less(patches[0].view.layout.shape.back(), shape.back()))
    return in_planes(shape, sizes);
  const auto weighs_less = [&](const kernels::Layout& a, const kernels::Layout& b) {
    const bool a_varies = std::ranges::any_of(a.strides, std::identity());
    const bool b_varies = std::ranges::any_of(b.strides, std::identity());
    return a_varies != b_varies ? b_varies : sizes.less(sizes.count(a.shape), sizes.count(b.shape));
  };
  const auto layout_of = [](const Patch& patch) -> const kernels::Layout& { return patch.view.layout; };
  return dense_like(shape, std::ranges::max_element(patches, weighs_less, layout_of)->view.layout.strides, sizes);
}

bool has_interleaved_matrices(const View& view, ir::Symbols& sizes) {
  constexpr int64_t kFewElements = int64_t{1} << 14U;
  constexpr int64_t kManyElements = int64_t{1} << 21U;
  const auto& [dtype, shape, strides] = view.layout;
  if (std::ranges::count(strides, 0) > 0 || shape.end()[-2] == 1 || shape.back() == 1) return false;
  const int64_t pitch = sizes.less(strides.end()[-2], strides.back()) ? strides.back() : strides.end()[-2];
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    if (shape[axis] == 1 || !sizes.less(strides[axis], pitch)) continue;
    return !sizes.less(sizes.count(shape), kFewElements) && !sizes.less(kManyElements, sizes.count(shape));
  }
  return false;
}

bool is_scattered(const View& view, ir::Symbols& sizes) {
  constexpr int64_t kFewElements = 16;
  const auto leaps = [](int64_t size, int64_t stride) { return size == 1 || stride < -1 || stride > 1; };
  return std::ranges::equal(view.layout.shape, view.layout.strides, leaps) &&
         sizes.less(kFewElements, sizes.count(view.layout.shape));
}

}  // namespace refluent::execution
