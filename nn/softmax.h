#pragma once

#include "program/variable.h"

namespace refluent::nn {

/// exp(x), scaled to sum to 1 along `axis`.
Variable softmax(const Input& x, int64_t axis = -1);

/// log(softmax(x)), which never overflows.
Variable log_softmax(const Input& x, int64_t axis = -1);

}  // namespace refluent::nn
