// What attention shares with softmax.
#pragma once

#include "program/variable.h"

namespace refluent::nn::internal {

/// Like `softmax`, but a row that is all minus infinity gives zeros, and has gradient zero.
Variable masked_softmax(const Variable& x, int64_t axis);

/// The gradient of the argument of either softmax along the last axis, from its result and that one's gradient.
Variable softmax_backward(const Variable& y, const Variable& gradient);

/// The shift and then the factor, along a last axis of size 2, such that the softmax is exp(x - shift) * factor. Their
/// logarithms' sum would lose the factor to a large shift.
Variable softmax_statistics(const Variable& x, bool is_masked);

}  // namespace refluent::nn::internal
