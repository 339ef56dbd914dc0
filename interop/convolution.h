// The windows and the convolutions that models describe.
#pragma once

#include "interop/lowering.h"
#include "nn/windows.h"

namespace refluent::importers {

using nn::internal::SamePadding;
using nn::internal::WindowLayout;

/// A model's layout for `x`, checked, and with the usual default in place of each empty list.
WindowLayout completed(WindowLayout layout, const Variable& x);

/// These complete the layout themselves, with the kernel's sizes from the filter.
Variable convolve(const Variable& x, const Variable& filter, const Variable& bias, const WindowLayout& given,
                  int64_t groups);
/// `extra` adds to the end of each axis of the result. `sizes`, if given, decides the padding.
Variable convolve_transposed(const Variable& x, const Variable& filter, const Variable& bias, const WindowLayout& given,
                             int64_t groups, Integers extra, Sizes sizes);

}  // namespace refluent::importers
