// Ops that rearrange elements.
#pragma once

#include <optional>
#include <vector>

#include "ops/axes.h"
#include "program/variable.h"

namespace refluent {

/// The sizes of `x`, as an int64 vector. `x.size(axis)` gives one of them.
Variable shape(const Input& x);

/// The same elements in row-major order. One size may be -1, for whatever is left.
Variable reshape(const Input& x, const Sizes& shape);

/// Repeats `x` along new leading axes, and along its axes of size 1.
Variable broadcast_to(const Input& x, const Sizes& shape);
/// Each array, broadcast to the shape of them all.
Variables broadcast_arrays(const Variables& arrays, Location location = Location::current());

/// Adds axes of size 1, at these places in the result.
Variable expand_dims(const Input& x, const Axes& axis = 0);
/// Removes axes of size 1: by default, all that are known to have it.
Variable squeeze(const Input& x, const Axes& axis = {});

/// Axis i of the result is axis `axes[i]` of `x`.
Variable permute_dims(const Input& x, const std::vector<int64_t>& axes);
/// Moves some axes, and keeps the order of the rest.
Variable moveaxis(const Input& x, const Axes& source, const Axes& destination);

/// Joins arrays along an axis that they have. With `std::nullopt` it flattens them first.
Variable concat(const Variables& arrays, std::optional<int> axis = 0, Location location = Location::current());
/// Joins arrays of one shape along a new axis.
Variable stack(const Variables& arrays, int axis = 0, Location location = Location::current());
/// The slices along an axis, whose size must be known.
Variables unstack(const Input& x, int axis = 0);
/// Cuts an axis into `sections` equal parts.
Variables split(const Input& x, int64_t sections, int axis = 0);

/// Reverses the order of the elements along some axes.
Variable flip(const Input& x, const Axes& axis = {});
/// Shifts elements along axes, wrapping around: by one shift for each axis, or the same for all. With no axis it shifts
/// the flattened array.
Variable roll(const Input& x, const Sizes& shift, const Axes& axis = {});

/// Repeats each element along an axis, or along the flattened array. `repeats` is an integer, or a vector with one for
/// each element.
Variable repeat(const Input& x, const Operand& repeats, std::optional<int> axis = std::nullopt);
/// Repeats the whole array along its last axes, adding leading axes if there are too few.
Variable tile(const Input& x, const Sizes& repetitions);

/// kReflect mirrors about the edge without repeating it, kEdge repeats it, and kWrap continues from the other end.
enum class PadMode : uint8_t { kConstant, kReflect, kEdge, kWrap };

struct PadWidth {
  Size before = 0;
  Size after = 0;
};

struct PadOptions {
  PadMode mode = PadMode::kConstant;
  /// For kConstant: a number or a scalar.
  Operand value = 0;
};

/// Extends `x` at both ends of each axis. There is one width for each axis, or one for all, and none is negative.
Variable pad(const Input& x, const std::vector<PadWidth>& widths, const PadOptions& options = {});

}  // namespace refluent
