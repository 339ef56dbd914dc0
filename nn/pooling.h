// Images are [batch, channels, spatial...], or [channels, spatial...] for one alone.
#pragma once

#include "nn/per_axis.h"
#include "program/variable.h"

namespace refluent::nn {

struct MaxPoolOptions {
  /// The kernel's size, if empty.
  PerAxis<int64_t> stride = {};
  /// At most half of the kernel. It never wins.
  PerAxis<int64_t> padding = 0;
  PerAxis<int64_t> dilation = 1;
  /// Keeps a last window that hangs over the end.
  bool ceil_mode = false;
};

/// Each window's maximum, and its int64 row-major place among the spatial axes.
struct Maxima {
  Variable values;
  Variable indices;
};

/// The maximum of each window. The first of equals takes the whole gradient.
Variable max_pool1d(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options = {});
Variable max_pool2d(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options = {});
Variable max_pool3d(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options = {});
Maxima max_pool1d_with_indices(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options = {});
Maxima max_pool2d_with_indices(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options = {});
Maxima max_pool3d_with_indices(const Input& x, const PerAxis<int64_t>& kernel_size, const MaxPoolOptions& options = {});

struct AvgPoolOptions {
  /// The kernel's size, if empty.
  PerAxis<int64_t> stride = {};
  /// At most half of the kernel.
  PerAxis<int64_t> padding = 0;
  /// Keeps a last window that hangs over the end.
  bool ceil_mode = false;
  /// Whether the padding's zeros count towards a mean.
  bool count_include_pad = true;
  /// Divides every window's sum, in place of its count.
  std::optional<int64_t> divisor_override = std::nullopt;
};

/// The mean of each window.
Variable avg_pool1d(const Input& x, const PerAxis<int64_t>& kernel_size, const AvgPoolOptions& options = {});
Variable avg_pool2d(const Input& x, const PerAxis<int64_t>& kernel_size, const AvgPoolOptions& options = {});
Variable avg_pool3d(const Input& x, const PerAxis<int64_t>& kernel_size, const AvgPoolOptions& options = {});

}  // namespace refluent::nn
