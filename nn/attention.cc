#include "nn/attention.h"

#include <cmath>
#include <limits>

#include "nn/arguments.h"
#include "nn/building.h"
#include "nn/dropout.h"
#include "nn/masked_softmax.h"
#include "nn/softmax.h"
#include "ops/ops.h"

namespace refluent::nn {
namespace {

using internal::require;

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// Keys or values, with each head repeated so that there are as many as the queries have.
Variable share_heads(const Variable& x, const Variable& query) {
  require(x.rank() >= 3 && query.rank() >= 3, "enable_gqa needs heads along axis -3, but there are {} and {}.",
          internal::type_name(query), internal::type_name(x));
  const Size heads = query.size(-3);
  const Size groups = x.size(-3);
  const std::string uneven = "the queries' heads must be a multiple of the keys' and of the values'.";
  const Size share = heads / Size::max(groups, 1);
  const Variable checked = internal::with_size_at_least(x, (share * groups) - heads, 0, uneven);
  return take(checked, floor_divide(arange(x.program(), heads), share.in(x.program())), -3);
}

Variable scaled(const Variable& query, std::optional<double> scale) {
  if (scale) return query * *scale;
  const std::optional<int64_t> width = query.size(-1).known();
  if (width) return query * (1 / std::sqrt(static_cast<double>(*width)));
  return query * reciprocal(sqrt(astype(query.size(-1).scalar(), query.dtype())));
}

Variable attention_weights(Variable scores, const Variable& mask, bool is_causal) {
  const Program program = scores.program();
  if (mask.valid()) {
    internal::require_broadcasts_to("attn_mask", mask, scores.shape());
    scores = mask.dtype() == DType::kBool ? where(mask, scores, kHidden) : scores + astype(mask, scores.dtype());
  }
  if (is_causal) {
    const Variable earlier = arange(program, scores.size(-1)) <= expand_dims(arange(program, scores.size(-2)), 1);
    scores = where(earlier, scores, kHidden);
  }
  return mask.valid() ? internal::masked_softmax(scores, -1) : softmax(scores, -1);
}

}  // namespace

Variable scaled_dot_product_attention(const Input& query, const Variable& key, const Variable& value,
                                      const AttentionOptions& options) {
  const ir::Site site("scaled_dot_product_attention", query.location);
  internal::require_float("the query", query);
  internal::require_rank("the query", query, 2, kMaxRank, "[..., queries, width]");
  internal::require_rank("the key", key, 2, kMaxRank, "[..., keys, width]");
  internal::require_rank("the value", value, 2, kMaxRank, "[..., keys, value width]");
  Shape key_shape = key.shape();
  key_shape.back() = query.shape().back();
  internal::require_weight("the key", key, query, key_shape);
  Shape value_shape = value.shape();
  value_shape[value.rank() - 2] = key_shape[key.rank() - 2];
  internal::require_weight("the value", value, query, value_shape);
  require(!options.attn_mask.valid() || !is_integer(options.attn_mask.dtype()),
          "attn_mask holds integers, but must hold bools to select keys, or floats to add to the scores.");

  const auto attend = [&](const Variables& inside) {
    const Variable& queries = inside[0];
    const Variable keys = options.enable_gqa ? share_heads(inside[1], queries) : inside[1];
    const Variable values = options.enable_gqa ? share_heads(inside[2], queries) : inside[2];
    const Variable scores = matmul(scaled(queries, options.scale), matrix_transpose(keys));
    const Variable weights = attention_weights(scores, inside[3], options.is_causal);
    return matmul(options.dropout_p == 0 ? weights : dropout(weights, options.dropout_p), values);
  };
  return internal::composite("scaled_dot_product_attention", {query, key, value, options.attn_mask}, attend);
}

}  // namespace refluent::nn
