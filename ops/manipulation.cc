#include "ops/manipulation.h"

#include <algorithm>

#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/reduction.h"
#include "ops/support.h"

namespace refluent {

namespace {

/// The axis of `x` whose size this is, if that shows in how it was built.
std::optional<int64_t> measured_axis(const Size& size, const Variable& x) {
  const Program program = x.program();
  const ir::Op* op = ir::read(program, size.scalar())->op;
  while (op != nullptr && op->kind == OpKind::kIdentity) op = op->inputs[0]->op;
  if (op == nullptr || op->kind != OpKind::kShapeOf || op->inputs[0] != ir::read(program, x)) return std::nullopt;
  return op->attributes.integer("axis");
}

/// Replaces the -1 where the unknown sizes on both sides cancel, as in reshaping [?, 3, 4] to [x.size(0), -1].
Sizes with_rest_resolved(const Variable& x, Sizes sizes) {
  const auto rest = std::ranges::find(sizes, std::optional<int64_t>(-1), &Size::known);
  if (rest == sizes.end()) return sizes;
  Shape given = x.shape();
  Shape asked;
  for (const Size& size : sizes) {
    if (&size == &*rest) continue;
    if (const std::optional<int64_t> known = size.known()) {
      if (*known <= 0) return sizes;
      asked.push_back(*known);
      continue;
    }
    const std::optional<int64_t> axis = measured_axis(size, x);
    if (!axis || given[*axis] != kUnknown) return sizes;
    given[*axis] = 1;
  }
  if (std::ranges::find(given, kUnknown) != given.end()) return sizes;
  if (element_count(given) % element_count(asked) == 0) *rest = element_count(given) / element_count(asked);
  return sizes;
}

/// Repeats `x` along `axis`: element by element, or as a whole.
Variable repeated(const Variable& x, int axis, const Size& count, bool whole) {
  const int new_axis = whole ? axis : axis + 1;
  Sizes sizes = x.sizes();
  sizes.insert(sizes.begin() + new_axis, non_negative(count, "the number of repetitions"));
  return merged(broadcast_to(expand_dims(x, new_axis), sizes), axis, axis + 2);
}

Variable rolled(const Variable& x, int axis, const Size& shift) {
  const Size size = x.size(axis);
  const Size period = Size::max(size, 1);
  const Size tail = shift - (shift / period * period);
  const Size head = size - tail;
  // The reshape restores a size that the parts do not show.
  return reshaped(concat({sliced(x, axis, head, tail), sliced(x, axis, 0, head)}, axis), x.sizes());
}

}  // namespace

Variable shape(const Input& x) {
  const Site site("shape", x.location);
  const Program program = x.program();
  if (std::ranges::find(x.shape(), kUnknown) == x.shape().end()) return program.constant(Array::of(x.shape()));
  Variables sizes;
  for (const Size& size : x.sizes()) sizes.push_back(size.in(program));
  return stack(sizes);
}

Variable reshape(const Input& x, const Sizes& shape) {
  const Site site("reshape", x.location);
  return reshaped(x, with_rest_resolved(x, shape));
}

Variable broadcast_to(const Input& x, const Sizes& shape) {
  const Site site("broadcast_to", x.location);
  for (const Size& size : shape) {
    if (size.known()) non_negative(size, "a size");
  }
  return emit(x.program(), OpKind::kBroadcastTo, {x}, {}, shape);
}

Variables broadcast_arrays(const Variables& arrays, Location location) {
  const Site site("broadcast_arrays", location);
  Sizes sizes;
  for (const Variable& x : arrays) {
    while (std::ssize(sizes) < x.rank()) sizes.insert(sizes.begin(), 1);
    for (int back = 1; back <= x.rank(); ++back) sizes.end()[-back] = broadcast_size(sizes.end()[-back], x.size(-back));
  }
  Variables results;
  for (const Variable& x : arrays) results.push_back(broadcast_to(x, sizes));
  return results;
}

Variable expand_dims(const Input& x, const Axes& axis) {
  const Site site("expand_dims", x.location);
  if (axis.is_all()) refuse("it needs an axis");
  Integers places = axis.resolve(x.rank() + axis.count());
  std::ranges::sort(places);
  Sizes sizes = x.sizes();
  for (const int64_t place : places) sizes.insert(sizes.begin() + place, 1);
  return reshaped(x, sizes);
}

Variable squeeze(const Input& x, const Axes& axis) {
  const Site site("squeeze", x.location);
  Integers removed = axis.resolve(x.rank());
  if (axis.is_all()) std::erase_if(removed, [&](int64_t place) { return x.shape()[place] != 1; });
  Variable checked = x;
  for (const int64_t place : removed) {
    checked = require_equal(checked, x.size(static_cast<int>(place)), 1,
                            "axis " + std::to_string(place) + " of " + type_text(x) + " must have size 1");
  }
  return reshaped(checked, sizes_along(x, other_axes(removed, x.rank())));
}

Variable permute_dims(const Input& x, const std::vector<int64_t>& axes) {
  const Site site("permute_dims", x.location);
  if (std::ssize(axes) != x.rank()) {
    refuse("it needs every axis of " + type_text(x) + " once, but got " + std::to_string(axes.size()) + " axes");
  }
  return fresh(permuted(x, Axes(axes).resolve(x.rank())), x);
}

Variable moveaxis(const Input& x, const Axes& source, const Axes& destination) {
  const Site site("moveaxis", x.location);
  const Integers from = source.resolve(x.rank());
  const Integers to = destination.resolve(x.rank());
  if (from.size() != to.size()) {
    refuse("it got " + std::to_string(from.size()) + " sources and " + std::to_string(to.size()) + " destinations");
  }
  const Integers sources = joined(from, other_axes(from, x.rank()));
  const Integers places = joined(to, other_axes(to, x.rank()));
  Integers axes(sources.size());
  for (size_t i = 0; i < axes.size(); ++i) axes[places[i]] = sources[i];
  return fresh(permuted(x, axes), x);
}

Variable concat(const Variables& arrays, std::optional<int> axis, Location location) {
  const Site site("concat", location);
  Variables parts = promoted(arrays);
  if (!axis) std::ranges::transform(parts, parts.begin(), flattened);
  return emit(OpKind::kConcat, parts, {{"axis", ir::normalize_axis(axis.value_or(0), parts.front().rank())}});
}

Variable stack(const Variables& arrays, int axis, Location location) {
  const Site site("stack", location);
  Variables parts;
  for (const Variable& x : arrays) {
    const Variable& first = arrays.front();
    if (!ir::compatible({x.dtype(), x.shape()}, {x.dtype(), first.shape()})) {
      refuse("the arrays must have one shape, not " + to_string(first.shape()) + " and " + to_string(x.shape()));
    }
    parts.push_back(expand_dims(x, axis));
  }
  return concat(parts, axis);
}

Variables unstack(const Input& x, int axis) {
  const Site site("unstack", x.location);
  axis = ir::normalize_axis(axis, x.rank());
  const int64_t count = x.shape()[axis];
  if (count == kUnknown) {
    refuse("the size of axis " + std::to_string(axis) + " of " + type_text(x) +
           " is not known until the program runs. Loop over it with scan");
  }
  std::vector<Index> indices(axis + 1, Slice{});
  Variables slices;
  for (int64_t i = 0; i < count; ++i) {
    indices.back() = i;
    slices.push_back(index(x, indices));
  }
  return slices;
}

Variables split(const Input& x, int64_t sections, int axis) {
  const Site site("split", x.location);
  axis = ir::normalize_axis(axis, x.rank());
  if (sections < 1) refuse("the number of sections must be positive, but it is " + std::to_string(sections));
  const Size size = x.size(axis);
  const Size each = size / sections;
  const Variable checked = require_equal(x, each * sections, size,
                                         "axis " + std::to_string(axis) + " of " + type_text(x) +
                                             " does not divide into " + std::to_string(sections) + " equal sections");
  Variables parts;
  for (int64_t i = 0; i < sections; ++i) parts.push_back(sliced(checked, axis, each * i, each));
  return parts;
}

Variable flip(const Input& x, const Axes& axis) {
  const Site site("flip", x.location);
  Variable result = x;
  for (const int64_t place : axis.resolve(x.rank())) {
    const Size size = x.size(static_cast<int>(place));
    result = sliced(result, static_cast<int>(place), Size::max(size - 1, 0), size, -1);
  }
  return fresh(result, x);
}

Variable roll(const Input& x, const Sizes& shift, const Axes& axis) {
  const Site site("roll", x.location);
  const Integers axes = axis.is_all() ? Integers{0} : axis.resolve(x.rank());
  if (shift.size() != 1 && shift.size() != axes.size()) {
    refuse("it got " + std::to_string(shift.size()) + " shifts for " + std::to_string(axis.count()) + " axes");
  }
  if (axis.is_all()) return reshaped(rolled(flattened(x), 0, shift[0]), x.sizes());
  Variable result = x;
  for (size_t i = 0; i < axes.size(); ++i) result = rolled(result, static_cast<int>(axes[i]), shift[i % shift.size()]);
  return fresh(result, x);
}

Variable repeat(const Input& x, const Operand& repeats, std::optional<int> axis) {
  const Site site("repeat", x.location);
  const Variable source = axis ? Variable(x) : flattened(x);
  const int place = ir::normalize_axis(axis.value_or(0), source.rank());
  if (repeats.number || repeats.variable.rank() == 0) return repeated(source, place, to_size(repeats), false);
  if (repeats.variable.rank() != 1)
    refuse("repeats must be an integer or a vector, not " + type_text(repeats.variable));

  Variable counts = broadcast_to(to_indices(repeats.variable, "repeats"), {source.size(place)});
  counts = check(counts, counts >= 0, "the number of repetitions cannot be negative");
  const Array* constant = constant_of(repeats.variable);
  if (constant == nullptr) return gathered(source, repeated_positions(counts, sum(counts)), place);

  const Array known = constant->astype(DType::kInt64);
  Size total = 0;
  for (const int64_t count : known.values<int64_t>()) total = total + non_negative(count, "the number of repetitions");
  return gathered(source, repeated_positions(counts, known.size() == 1 ? total * source.size(place) : total), place);
}

Variable tile(const Input& x, const Sizes& repetitions) {
  const Site site("tile", x.location);
  const int count = static_cast<int>(repetitions.size());
  Variable result = expand_dims(x, axis_range(0, count - x.rank()));
  for (int i = 0; i < count; ++i) {
    if (repetitions[i].known() != 1) result = repeated(result, result.rank() - count + i, repetitions[i], true);
  }
  return result;
}

}  // namespace refluent
