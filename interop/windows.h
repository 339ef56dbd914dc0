// Convolution and pooling of [batch, channels, 1 to 3 spatial axes], with the paddings that models ask for.
#pragma once

#include "interop/lowering.h"

namespace refluent::importers {

/// Padding that gives ceil(size / stride) windows, and where its odd element goes.
enum class SamePadding : uint8_t { kNo, kOddLast, kOddFirst };

/// An empty list stands for the usual default. A convolution takes its kernel's sizes from the filter.
struct Window {
  Integers kernel = {};
  Integers strides = {};
  Integers dilations = {};
  /// Every axis' start, then every axis' end.
  Integers padding = {};
  SamePadding same = SamePadding::kNo;
  /// Keeps a last window that hangs over the end.
  bool ceil_mode = false;
  /// Keeps a first window that hangs over the end by less than a stride.
  bool keeps_short_axis = false;
};

Variable convolve(const Variable& x, const Variable& filter, const Variable& bias, Window window, int64_t groups);

/// `extra` adds to the end of each axis of the result. `sizes`, if given, decides the padding.
Variable convolve_transposed(const Variable& x, const Variable& filter, const Variable& bias, Window window,
                             int64_t groups, Integers extra, Sizes sizes);

/// Each window's maximum and, if `with_coordinates`, then its coordinate along each spatial axis.
Variables window_maxima(const Variable& x, Window window, bool with_coordinates = false);
Variable window_sums(const Variable& x, Window window);
Variable window_means(const Variable& x, Window window, bool counts_padding);

}  // namespace refluent::importers
