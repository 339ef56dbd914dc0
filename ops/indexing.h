// Ops that read and replace elements by position. A negative index counts from the end, and one out of range is an
// error.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "program/variable.h"

namespace refluent {

/// Python's `start:stop:step`. Bounds beyond the axis are clamped.
struct Slice {
  std::optional<Size> start = std::nullopt;
  std::optional<Size> stop = std::nullopt;
  Size step = 1;
};

/// Python's `None` in an index.
inline constexpr struct NewAxis {
} kNewAxis;

/// Python's `...` in an index.
inline constexpr struct Ellipsis {
} kEllipsis;

/// One item of an index. A variable holds integers, or is a mask of bools.
using Index = std::variant<int64_t, Variable, Slice, NewAxis, Ellipsis>;

/// NumPy's `x[...]`: `index(x, {0, Slice{.stop = -1}, kEllipsis, ids})` is `x[0, :-1, ..., ids]`.
Variable index(const Input& x, const std::vector<Index>& indices);

/// A slice along one axis: `slice(x, 1, {2, 5})` is `x[:, 2:5]`.
Variable slice(const Input& x, int axis, const Slice& range);

/// The elements of `x` that an index selects, for making a changed copy of it.
struct Selection {
  /// A copy with `values`, broadcast, in their place. Where an index repeats, the last value wins.
  Variable set(const Operand& values) const;
  /// A copy with `values`, broadcast, added to them. Where an index repeats, every value is added.
  Variable add(const Operand& values) const;
  /// Likewise, with every value multiplied in, or compared.
  Variable multiply(const Operand& values) const;
  Variable max(const Operand& values) const;
  Variable min(const Operand& values) const;

  Variable x;
  std::vector<Index> indices;
};

/// `at(x, {ids}).set(0)` is Python's `x.at[ids].set(0)`.
inline Selection at(const Variable& x, std::vector<Index> indices) { return {x, std::move(indices)}; }

/// The slices at `indices` along an axis, which the axes of `indices` replace. With no axis, `x` is flattened first.
Variable take(const Input& x, const Input& indices, std::optional<int> axis = std::nullopt);

/// For each element of `indices`, the element of `x` with that index along `axis` and the same along the others.
/// The two have one rank, and their other axes broadcast.
Variable take_along_axis(const Input& x, const Input& indices, int axis = -1);

/// `x`, with each of `updates` added to the element that `take_along_axis(x, indices, axis)` would read for it.
Variable scatter_add(const Input& x, const Input& indices, const Operand& updates, int axis = 0);

}  // namespace refluent
