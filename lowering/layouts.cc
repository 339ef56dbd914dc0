#include "lowering/layouts.h"

#include <algorithm>

namespace refluent::execution {
namespace {

using enum ir::OpKind;

// Such as the differences between points in space, whose rows would leave most of each vector empty.
bool has_short_rows(const Shape& shape) {
  constexpr int64_t kShort = 7;
  constexpr int64_t kLong = 32;
  return shape.size() >= 2 && shape.back() > 1 && shape.back() <= kShort && shape.end()[-2] >= kLong;
}

// With the last axis outermost.
kernels::Strides in_planes(Shape shape) {
  shape.pop_back();
  kernels::Strides strides = kernels::dense_strides(shape);
  strides.push_back(element_count(shape));
  return strides;
}

}  // namespace

kernels::Strides preferred_strides(const Shape& shape, std::span<const View* const> inputs) {
  const auto is_whole = [&](const View* input) { return input->layout.shape == shape; };
  if (has_short_rows(shape) && std::ranges::none_of(inputs, is_whole)) return in_planes(shape);
  if (std::ranges::all_of(inputs, &View::is_dense)) return {};
  const kernels::Strides row_major = kernels::dense_strides(shape);
  std::optional<kernels::Strides> choice;
  for (const View* input : inputs) {
    const kernels::Strides strides = input->broadcast(shape).layout.strides;
    const bool whole =
        std::ranges::equal(shape, strides, [](int64_t size, int64_t stride) { return size == 1 || stride != 0; });
    if (!whole) continue;
    kernels::Strides dense = dense_like(shape, strides);
    if (shape.size() >= 4 && shape[1] > 1 && dense[1] == 1) return dense;
    if (!choice || kernels::same_addressing(shape, dense, row_major)) choice = std::move(dense);
  }
  return choice && !kernels::same_addressing(shape, *choice, row_major) ? *choice : row_major;
}

// A `vmap` over small vectors cuts them into columns at each step, or joins them from those.
kernels::Strides strides_of_carry(const ir::Loop& loop, const Shape& shape) {
  const auto takes_columns = [&](const ir::Op* op) {
    const ir::Value* whole = op->kind == kConcat ? op->output() : op->kind == kSlice ? op->inputs[0] : nullptr;
    return whole != nullptr && whole->type.shape == shape && op->attributes.integer("axis") == whole->type.rank() - 1;
  };
  return has_short_rows(shape) && std::ranges::any_of(loop.body.ops, takes_columns) ? in_planes(shape)
                                                                                    : kernels::dense_strides(shape);
}

kernels::Strides strides_of_patchwork(const Patchwork& patches, const Shape& shape) {
  if (has_short_rows(shape) && patches[0].view.layout.shape.back() < shape.back()) return in_planes(shape);
  const auto weight = [](const Patch& patch) {
    const kernels::Layout& layout = patch.view.layout;
    return std::pair(std::ranges::any_of(layout.strides, std::identity()), element_count(layout.shape));
  };
  return dense_like(shape, std::ranges::max_element(patches, {}, weight)->view.layout.strides);
}

bool has_interleaved_matrices(const View& view) {
  constexpr int64_t kFewElements = int64_t{1} << 14U;
  constexpr int64_t kManyElements = int64_t{1} << 21U;
  const auto& [dtype, shape, strides] = view.layout;
  const int64_t count = element_count(shape);
  if (count < kFewElements || count > kManyElements || std::ranges::count(strides, 0) > 0) return false;
  const int64_t pitch = std::max(strides.end()[-2], strides.back());
  for (size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    if (shape[axis] > 1 && strides[axis] < pitch && shape.end()[-2] > 1 && shape.back() > 1) return true;
  }
  return false;
}

bool is_scattered(const View& view) {
  constexpr int64_t kFewElements = 16;
  const auto leaps = [](int64_t size, int64_t stride) { return size == 1 || std::abs(stride) > 1; };
  return element_count(view.layout.shape) > kFewElements &&
         std::ranges::equal(view.layout.shape, view.layout.strides, leaps);
}

}  // namespace refluent::execution
