// Windows that slide over [batch, channels, 1 to 3 spatial axes]: what convolution and pooling are built from, in the
// layers and in the importers.
#pragma once

#include <vector>

#include "graph/ir.h"
#include "nn/pooling.h"
#include "ops/manipulation.h"

namespace refluent::nn::internal {

/// Padding that gives ceil(size / stride) windows, and where its odd element goes.
enum class SamePadding : uint8_t { kNo, kOddLast, kOddFirst };

/// Where the windows lie. Each list has a number for every spatial axis, which the caller has checked.
struct WindowLayout {
  /// How many places a window spans along a spatial axis.
  int64_t span(int axis) const { return ((kernel[axis] - 1) * dilations[axis]) + 1; }
  /// Those of a windowed primitive, for a layout that `padding` describes in full.
  ir::Attributes attributes() const { return {{"strides", strides}, {"dilations", dilations}, {"padding", padding}}; }

  /// A convolution needs it only for `same`.
  ir::Integers kernel = {};
  ir::Integers strides = {};
  ir::Integers dilations = {};
  /// Every axis' start, then every axis' end.
  ir::Integers padding = {};
  /// Takes the place of `padding`.
  SamePadding same = SamePadding::kNo;
  /// For pooling: keeps a last window that hangs over the end.
  bool ceil_mode = false;
  /// For pooling: keeps a first window that hangs over the end by less than a stride.
  bool keeps_short_axis = false;
};

Variable correlate(const Variable& x, const Variable& filter, const WindowLayout& layout, int64_t groups);

Maxima window_maxima(const Variable& x, const WindowLayout& layout);
/// Each window's sum, times `factor`.
Variable window_sums(const Variable& x, const WindowLayout& layout, double factor = 1);
/// What hangs over the end never counts.
Variable window_means(const Variable& x, const WindowLayout& layout, bool counts_padding);

}  // namespace refluent::nn::internal
