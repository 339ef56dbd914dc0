#include "ops/indexing.h"

#include <algorithm>

#include "ops/elementwise.h"
#include "ops/manipulation.h"
#include "ops/selected_rows.h"

namespace refluent {

namespace {

Size if_negative(const Size& value, const Size& then, const Size& otherwise) {
  if (const std::optional<int64_t> known = value.known()) return *known < 0 ? then : otherwise;
  return where(value.scalar() < 0, to_operand(then), to_operand(otherwise));
}

Variable apply_slice(const Variable& x, int axis, const Slice& range) {
  if (!range.start && !range.stop && range.step.known() == 1) return x;
  Size step = range.step;
  const std::string zero_step = "the step of a slice cannot be zero";
  if (step.known() == 0) refuse(zero_step);
  if (!step.known()) step = check(step.scalar(), step.scalar() != 0, zero_step);

  // Going backwards, a slice can start at the last element and stop before the first.
  const Size size = x.size(axis);
  const Size lowest = if_negative(step, -1, 0);
  const Size highest = size + lowest;
  const auto clamped = [&](const Size& bound) {
    return Size::min(Size::max(bound + if_negative(bound, size, 0), lowest), highest);
  };
  const Size start = range.start ? clamped(*range.start) : if_negative(step, highest, lowest);
  const Size stop = range.stop ? clamped(*range.stop) : if_negative(step, lowest, highest);
  const Size count =
      Size::max(step.known() == 1 ? stop - start : ((stop - start - if_negative(step, -1, 1)) / step) + 1, 0);

  const std::optional<int64_t> known_step = step.known();
  if (!known_step) return gathered(x, (iota(x.program(), count) * step.scalar()) + to_operand(start), axis);
  return sliced(x, axis, *known_step < 0 ? Size::max(start, 0) : start, count, count.known() == 1 ? 1 : *known_step);
}

/// An element of `shape(x)` is the scalar that went into it, so a size that is known stays known.
std::optional<Variable> element_of_shape(const Variable& vector, int64_t position) {
  if (vector.rank() != 1 || vector.dtype() != DType::kInt64) return std::nullopt;
  const Program program = vector.program();
  ir::Value* source = ir::read(program, vector);
  if (const ir::Op* op = source->op; op != nullptr && op->kind == OpKind::kConcat) {
    const auto is_stacked_scalar = [](const ir::Value* part) {
      return part->op != nullptr && part->op->kind == OpKind::kReshape && part->op->inputs[0]->type.rank() == 0;
    };
    if (!std::ranges::all_of(op->inputs, is_stacked_scalar)) return std::nullopt;
    source = op->inputs[position]->op->inputs[0];
    position = 0;
    if (source->op != nullptr && source->op->kind == OpKind::kShapeOf) {
      return identity(ir::Access::variable(program, source));
    }
  }
  const Array* constant = ir::constant_of(source);
  if (constant == nullptr) return std::nullopt;
  return ir::scalar(program, constant->values<int64_t>()[position], DType::kInt64);
}

/// Removes `axis`, which is `original_axis` to the user, by picking one position along it.
Variable apply_integer(const Variable& x, int axis, const Size& position, int original_axis) {
  const int64_t size = x.shape()[axis];
  const std::optional<int64_t> known = position.known();
  if (!known || size == kUnknown) return gathered(x, position.in(x.program()), axis);
  if (*known < -size || *known >= size) {
    refuse("index " + std::to_string(*known) + " is out of range for axis " + std::to_string(original_axis) +
           ", which has size " + std::to_string(size));
  }
  const int64_t start = *known < 0 ? *known + size : *known;
  if (const std::optional<Variable> element = element_of_shape(x, start)) return *element;
  return reshaped(sliced(x, axis, start, 1), sizes_along(x, other_axes({axis}, x.rank())));
}

const Variable* as_mask(const Index& item) {
  const auto* variable = std::get_if<Variable>(&item);
  return variable != nullptr && variable->dtype() == DType::kBool ? variable : nullptr;
}

/// Returns `x`. It is an error unless its axes from `axis` on begin with the shape of `mask`.
Variable require_mask_fits(const Variable& x, int axis, const Variable& mask) {
  const Shape covered(x.shape().begin() + axis, x.shape().begin() + axis + mask.rank());
  const std::string message = "a mask of shape " + to_string(mask.shape()) +
                              " must have the sizes of the axes that it indexes, " + to_string(covered);
  Variable checked = x;
  for (int i = 0; i < mask.rank(); ++i) checked = require_equal(checked, x.size(axis + i), mask.size(i), message);
  return checked;
}

bool is_ellipsis(const Index& item) { return std::holds_alternative<Ellipsis>(item); }

/// How many axes of `x` the items other than an ellipsis use up.
int count_indexed_axes(const Variable& x, const std::vector<Index>& indices) {
  if (std::ranges::count_if(indices, is_ellipsis) > 1) refuse("an index can have only one ellipsis");
  int count = 0;
  for (const Index& item : indices) {
    if (const Variable* mask = as_mask(item)) {
      count += mask->rank();
    } else if (!is_ellipsis(item) && !std::holds_alternative<NewAxis>(item)) {
      ++count;
    }
  }
  if (count > x.rank()) refuse("too many indices: " + std::to_string(count) + " for " + type_text(x));
  return count;
}

/// Integers and arrays pick elements. In NumPy, the axes of the arrays take the place of those items if they are
/// neighbours, and otherwise come first.
bool picks_elements(const Index& item) {
  return std::holds_alternative<int64_t>(item) || std::holds_alternative<Variable>(item);
}

/// Indexes `axes` by `arrays`, which broadcast together, and puts their axes at `place` among the rest.
Variable apply_arrays(const Variable& x, const Integers& axes, const Variables& arrays, int place) {
  Integers order = other_axes(axes, x.rank());
  order.insert(order.begin() + place, axes.begin(), axes.end());
  const Variable arranged = merged(permuted(x, order), place, place + static_cast<int>(axes.size()));
  if (arrays.size() == 1) return gathered(arranged, arrays.front(), place);

  Variable positions;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Variable size = x.size(static_cast<int>(axes[i])).in(x.program());
    const Variable wrapped = emit(OpKind::kWrapIndex, {arrays[i], size});
    positions = i == 0 ? wrapped : (positions * size) + wrapped;
  }
  return gathered(arranged, positions, place);
}

/// Checks the ranks of `x` and `indices`, and returns the axis from 0 up.
int along_axis(const Variable& x, const Variable& indices, int axis) {
  if (indices.rank() != x.rank()) {
    refuse("the array and the indices must have one rank, but they are " + type_text(x) + " and " + type_text(indices));
  }
  return ir::normalize_axis(axis, x.rank());
}

}  // namespace

Variable index(const Input& x, const std::vector<Index>& indices) {
  const Site site("index", x.location);
  const int skipped = x.rank() - count_indexed_axes(x, indices);
  Variable result = x;
  int axis = 0;           // Where the next item applies, in `result`.
  int original_axis = 0;  // And in `x`.
  Integers array_axes;
  Variables arrays;
  std::optional<int> place;

  for (size_t i = 0; i < indices.size(); ++i) {
    const Index& item = indices[i];
    if (picks_elements(item) && (i == 0 || !picks_elements(indices[i - 1]))) place = place ? 0 : axis;
    if (is_ellipsis(item)) {
      axis += skipped;
      original_axis += skipped;
    } else if (std::holds_alternative<NewAxis>(item)) {
      result = expand_dims(result, axis++);
    } else if (const auto* range = std::get_if<Slice>(&item)) {
      result = apply_slice(result, axis++, *range);
      ++original_axis;
    } else if (const auto* integer = std::get_if<int64_t>(&item)) {
      result = apply_integer(result, axis, *integer, original_axis++);
    } else if (const Variable* mask = as_mask(item)) {
      result = merged(require_mask_fits(result, axis, *mask), axis, axis + mask->rank());
      array_axes.push_back(axis++);
      arrays.push_back(flat_nonzero(*mask));
      original_axis += mask->rank();
    } else if (const Variable array = to_indices(std::get<Variable>(item)); array.rank() == 0) {
      result = apply_integer(result, axis, array, original_axis++);
    } else {
      array_axes.push_back(axis++);
      arrays.push_back(array);
      ++original_axis;
    }
  }
  return arrays.empty() ? fresh(result, x) : apply_arrays(result, array_axes, arrays, place.value_or(0));
}

Variable slice(const Input& x, int axis, const Slice& range) {
  const Site site("slice", x.location);
  return fresh(apply_slice(x, ir::normalize_axis(axis, x.rank()), range), x);
}

SelectedRows::SelectedRows(const Selection& selection, const Operand& new_values) {
  const Variable& x = selection.x;
  const int indexed = count_indexed_axes(x, selection.indices);
  const int leading = std::ranges::any_of(selection.indices, is_ellipsis) ? x.rank() : indexed;
  outer = sizes_along(x, axis_range(0, leading));
  inner = sizes_along(x, axis_range(leading, x.rank()));
  // Indexing the rows' own numbers tells which it selects, whatever form the index has.
  const Variable selected = index(reshaped(iota(x.program(), product(outer)), outer), selection.indices);
  rows = flattened(selected);

  const Sizes sizes = joined(selected.sizes(), inner);
  values = stored_as(x, new_values);
  if (values.rank() > std::ssize(sizes)) values = squeeze(values, axis_range(0, values.rank() - std::ssize(sizes)));
  values = merged(broadcast_to(values, sizes), 0, selected.rank());
}

Variable Selection::set(const Operand& values) const {
  const Site site("at.set", values.location);
  const Variable* mask = indices.size() == 1 ? as_mask(indices.front()) : nullptr;
  if (mask != nullptr && (values.number || values.variable.rank() == 0)) {
    // One value under a mask needs no size that depends on the data.
    const Variable flags = expand_dims(*mask, axis_range(count_indexed_axes(x, indices), x.rank()));
    return reshaped(where(flags, stored_as(x, values), require_mask_fits(x, 0, *mask)), x.sizes());
  }
  const SelectedRows selected(*this, values);
  return selected.updated(x, OpKind::kSetAt, {});
}

Variable Selection::add(const Operand& values) const {
  const Site site("at.add", values.location);
  numeric(x.dtype());
  const SelectedRows selected(*this, values);
  return selected.updated(x, OpKind::kAddAt, {{"axis", 0}, {"batch", 0}});
}

Variable take(const Input& x, const Input& indices, std::optional<int> axis) {
  const Site site("take", x.location);
  if (!axis) return gathered(flattened(x), to_indices(indices), 0);
  return gathered(x, to_indices(indices), ir::normalize_axis(*axis, x.rank()));
}

Variable take_along_axis(const Input& x, const Input& indices, int axis) {
  const Site site("take_along_axis", x.location);
  axis = along_axis(x, indices, axis);
  const int last = x.rank() - 1;
  const Variable source = moved(x, axis, last);
  const Variable positions = moved(to_indices(indices), axis, last);
  Sizes batch;
  for (int i = 0; i < last; ++i) batch.push_back(broadcast_size(source.size(i), positions.size(i)));
  const auto batched = [&](const Variable& array) { return broadcast_to(array, joined(batch, {array.size(last)})); };
  return moved(gathered(batched(source), batched(positions), last, last), last, axis);
}

Variable scatter_add(const Input& x, const Input& indices, const Operand& updates, int axis) {
  const Site site("scatter_add", x.location);
  numeric(x.dtype());
  axis = along_axis(x, indices, axis);
  const int last = x.rank() - 1;
  Sizes sizes = x.sizes();
  sizes[axis] = indices.size(axis);
  const auto arranged = [&](const Variable& array) { return moved(broadcast_to(array, sizes), axis, last); };
  const Variables operands = {moved(x, axis, last), arranged(stored_as(x, updates)), arranged(to_indices(indices))};
  return moved(emit(OpKind::kAddAt, operands, {{"axis", last}, {"batch", last}}), last, axis);
}

}  // namespace refluent
