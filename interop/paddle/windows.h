// Convolution and pooling, where Paddle's windows lie as no other system's do. Channels are on axis 1.
#pragma once

#include "interop/paddle/node.h"

namespace refluent::importers::paddle {

Variable conv(const Node& n, const Variable& x);
Variable conv_transpose(const Node& n, const Variable& x);
Variable pool(const Node& n, const Variable& x);

}  // namespace refluent::importers::paddle
