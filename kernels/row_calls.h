// The calls of graph/calls.h that treat each row of a dense array by itself: softmax, the norms and their gradients.
#pragma once

#include "kernels/device.h"

namespace refluent::kernels {

/// False for a softmax along any axis but the last. Regions do that well, with their vectors across the lines.
bool is_along_rows(const ir::Signature& call);

/// Such a call's first operand, as a matrix.
struct RowCall {
  explicit RowCall(const Request& request);

  int64_t rows = 0, length = 0;
  double eps = 0;  // For a norm.
};

}  // namespace refluent::kernels
