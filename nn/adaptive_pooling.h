// Images are [batch, channels, spatial...], or [channels, spatial...] for one alone.
#pragma once

#include "nn/pooling.h"

namespace refluent::nn {

/// Pools an axis of any size n to m, where window i runs from floor(i * n / m) to ceil((i + 1) * n / m).
/// An output size of `kUnknown` keeps the axis as it is.
Variable adaptive_avg_pool1d(const Input& x, const PerAxis<Size>& output_size);
Variable adaptive_avg_pool2d(const Input& x, const PerAxis<Size>& output_size);
Variable adaptive_avg_pool3d(const Input& x, const PerAxis<Size>& output_size);
Variable adaptive_max_pool1d(const Input& x, const PerAxis<Size>& output_size);
Variable adaptive_max_pool2d(const Input& x, const PerAxis<Size>& output_size);
Variable adaptive_max_pool3d(const Input& x, const PerAxis<Size>& output_size);
Maxima adaptive_max_pool1d_with_indices(const Input& x, const PerAxis<Size>& output_size);
Maxima adaptive_max_pool2d_with_indices(const Input& x, const PerAxis<Size>& output_size);
Maxima adaptive_max_pool3d_with_indices(const Input& x, const PerAxis<Size>& output_size);

}  // namespace refluent::nn
