#pragma once

#include "program/variable.h"

namespace refluent::nn {

struct AttentionOptions {
  /// Broadcasts to [..., queries, keys]. Bools say which keys a query may see, and floats are added to the scores.
  Variable attn_mask = {};
  /// Dropout on the attention weights.
  double dropout_p = 0;
  /// Hides from query i every key after i.
  bool is_causal = false;
  /// Multiplies the scores. By default, 1 / sqrt(width).
  std::optional<double> scale = std::nullopt;
  /// Lets each head of the keys and values, along axis -3, serve several heads of the queries.
  bool enable_gqa = false;
};

/// softmax(query @ keyᵀ * scale) @ value, for query[..., queries, width], key[..., keys, width] and
/// value[..., keys, value width]. A query that may see no key gives zeros.
Variable scaled_dot_product_attention(const Input& query, const Variable& key, const Variable& value,
                                      const AttentionOptions& options = {});

}  // namespace refluent::nn
