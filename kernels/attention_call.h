#pragma once

#include "kernels/device.h"

namespace refluent::kernels {

/// Whether it is attention of graph/calls.h, or its gradient, and worth a kernel. A lone query has no more scores than
/// keys, and plain products suit it better.
bool is_attention_of_many(const ir::Signature& call);

/// A request for either, taken apart.
struct AttentionCall {
  explicit AttentionCall(const Request& request);

  /// Places among the inputs, after the query, the key and the value. Those that it lacks are -1.
  int mask = -1, random_key = -1, gradient = -1, result = -1, statistics = -1;
  Shape batch;
  int64_t queries, keys, width, value_width;
  bool is_causal;
  /// A weight is dropped if its draw is less than the rate, and otherwise scaled.
  float dropout;
  double kept_scale;
};

}  // namespace refluent::kernels
