#pragma once

#include "program/variable.h"

namespace refluent::nn::internal {

/// Like `softmax`, but a row that is all minus infinity gives zeros, and has gradient zero.
Variable masked_softmax(const Variable& x, int64_t axis);

}  // namespace refluent::nn::internal
