#include "backward/masks.h"

#include <algorithm>
#include <functional>
#include <span>

#include "ops/elementwise.h"
#include "ops/support.h"

namespace refluent::ir {
namespace {

constexpr DType kCountType = DType::kFloat32;

bool is_inverse(const Variable& a, const Variable& b) {
  const Op* op = Access::value(a)->op;
  return op != nullptr && op->kind == OpKind::kInvert && op->inputs[0] == Access::value(b);
}

bool holds_counts(const Variable& mask) { return mask.dtype() != DType::kBool; }

bool is_constant_flags(const Variable& mask) {
  return !holds_counts(mask) && constant_of(Access::value(mask)) != nullptr;
}

Variable constant_union(const Variable& a, const Variable& b) {
  const Array either = constant_of(Access::value(a))->copy();
  const std::span<bool> flags = either.values<bool>();
  std::ranges::transform(flags, constant_of(Access::value(b))->values<bool>(), flags.begin(), std::logical_or());
  return std::ranges::count(flags, false) == 0 ? Variable() : a.program().constant(either);
}

}  // namespace

Variable as_flags(const Variable& mask) { return holds_counts(mask) ? mask > 0 : mask; }

Variable as_counts(const Variable& mask) { return holds_counts(mask) ? mask : astype(mask, kCountType); }

Variable mask_union(const Variable& a, const Variable& b) {
  if (!a.valid() || !b.valid() || is_inverse(a, b) || is_inverse(b, a)) return {};
  if (a.is(b)) return a;
  if (is_constant_flags(a) && is_constant_flags(b) && a.shape() == b.shape()) return constant_union(a, b);
  return holds_counts(a) && holds_counts(b) ? a + b : as_flags(a) | as_flags(b);
}

Variable mask_intersection(const Variable& a, const Variable& b) {
  if (!a.valid() || !b.valid()) return a.valid() ? a : b;
  const Variable first = as_flags(a);
  return first & as_flags(b);
}

bool varies_along(const Variable& mask, int axis, int rank) {
  return mask.valid() && axis >= rank - mask.rank() && mask.shape()[axis - rank + mask.rank()] != 1;
}

Sizes mask_sizes(const Variable& mask, const Variable& like) {
  Sizes sizes;
  for (int axis = 0; axis < like.rank(); ++axis) {
    sizes.push_back(varies_along(mask, axis, like.rank()) ? like.size(axis) : Size(1));
  }
  return sizes;
}

Variable spread_along(const Variable& mask, const Variable& like, const Integers& axes) {
  const Program program = like.program();
  Variable counts = mask.valid() ? as_counts(mask) : scalar(program, 1.0, kCountType);
  Sizes sizes = mask_sizes(mask, like);
  for (const int64_t axis : axes) sizes[axis] = like.size(static_cast<int>(axis));
  const auto is_size = [](const Size& size, int64_t given) { return size.known() == given; };
  if (std::ranges::equal(sizes, counts.shape(), is_size)) return counts;
  return emit(program, OpKind::kBroadcastTo, {counts}, {}, sizes);
}

Variable spread_over(const Variable& mask, const Variable& like) {
  return spread_along(mask, like, axis_range(0, like.rank()));
}

Variable reduce_mask(const Variable& mask, const Variable& whole, const Variable& reduced) {
  const int extra = whole.rank() - reduced.rank();
  Sizes sizes;
  for (int axis = 0; axis < reduced.rank(); ++axis) {
    sizes.push_back(varies_along(mask, extra + axis, whole.rank()) ? reduced.size(axis) : Size(1));
  }
  return emit(whole.program(), OpKind::kReduceTo, {spread_along(mask, whole, {})}, {}, sizes);
}

}  // namespace refluent::ir
