#include "ops/searching.h"

#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/support.h"

namespace refluent {

namespace {

Variable find_extreme(OpKind kind, const Variable& x, const ArgOptions& options) {
  if (!options.axis)
    return reshaped(emit(kind, {flattened(x)}, {{"axis", 0}}), Sizes(options.keepdims ? x.rank() : 0, 1));
  const int axis = ir::normalize_axis(*options.axis, x.rank());
  const Variable kept = emit(kind, {x}, {{"axis", axis}});
  return options.keepdims ? kept : reshaped(kept, sizes_along(x, other_axes({axis}, x.rank())));
}

}  // namespace

Variable argmax(const Input& x, const ArgOptions& options) {
  const Site site("argmax", x.location);
  return find_extreme(OpKind::kArgMax, x, options);
}

Variable argmin(const Input& x, const ArgOptions& options) {
  const Site site("argmin", x.location);
  return find_extreme(OpKind::kArgMin, x, options);
}

Variables nonzero(const Input& x) {
  const Site site("nonzero", x.location);
  if (x.rank() == 0) refuse("a scalar has no axes to give indices along. Reshape it to a vector");
  Variables indices(x.rank());
  Variable positions = flat_nonzero(x);
  for (int axis = x.rank() - 1; axis > 0; --axis) {
    const Operand size = to_operand(x.size(axis));
    indices[axis] = positions % size;
    positions = floor_divide(positions, size);
  }
  indices[0] = positions;
  return indices;
}

Variable searchsorted(const Input& sorted, const Operand& values, const SearchOptions& options) {
  const Site site("searchsorted", sorted.location);
  if (sorted.rank() != 1) refuse("it searches a vector, not " + type_text(sorted));
  const Program program = sorted.program();
  const Promotion type = comparison_promotion(program, {sorted, values});
  Variable ascending = cast(program, sorted, type);
  if (options.sorter) {
    const Variable order = require_equal(*options.sorter, product(options.sorter->sizes()), sorted.size(0),
                                         "the sorter must have one index for each element of the vector");
    ascending = take(ascending, order);
  }
  return emit(OpKind::kSearchSorted, {ascending, cast(program, values, type)},
              {{"right", static_cast<int64_t>(options.side == Side::kRight)}});
}

namespace {

Variables sorted_with_places(const Variable& x, const SortOptions& options) {
  const int axis = ir::normalize_axis(options.axis, x.rank());
  return ir::emit_all(OpKind::kSort, {x}, {{"axis", axis}, {"descending", static_cast<int64_t>(options.descending)}});
}

}  // namespace

Variable sort(const Input& x, const SortOptions& options) {
  const Site site("sort", x.location);
  return sorted_with_places(x, options)[0];
}

Variable argsort(const Input& x, const SortOptions& options) {
  const Site site("argsort", x.location);
  return sorted_with_places(x, options)[1];
}

TopK top_k(const Input& x, const Size& k, const TopKOptions& options) {
  const Site site("top_k", x.location);
  const int axis = ir::normalize_axis(options.axis, x.rank());
  const Size count = non_negative(k, "k");
  const std::string given = k.known() ? ", which is " + std::to_string(*k.known()) + "," : "";
  const Variable order =
      require_equal(argsort(x, {.axis = axis, .descending = options.largest}), Size::min(count, x.size(axis)), count,
                    "k" + given + " cannot exceed the size of axis " + std::to_string(axis) + " of " + type_text(x));
  const Variable indices = sliced(order, axis, 0, count);
  return {take_along_axis(x, indices, axis), indices};
}

}  // namespace refluent
