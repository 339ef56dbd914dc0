#pragma once

#include <optional>

#include "program/variable.h"

namespace refluent {

struct InterpOptions {
  /// The values before the first point and after the last. By default they are those points' own.
  std::optional<Operand> left = std::nullopt;
  std::optional<Operand> right = std::nullopt;
};

/// The broken line through the points (`xp`, `fp`), at each of `x`. It is an error if `xp` ever descends. At a point
/// the slope is that to its right, except at the last.
Variable interp(const Operand& x, const Input& xp, const Input& fp, const InterpOptions& options = {});

}  // namespace refluent
