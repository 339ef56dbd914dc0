#include "nn/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/op_table.h"
#include "nn/arguments.h"
#include "nn/building.h"
#include "nn/softmax.h"
#include "nn/softmax_parts.h"
#include "ops/autocast.h"
#include "ops/ops.h"

namespace refluent::nn {
namespace {

using internal::require;

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// Keys or values, with each head repeated so that there are as many as the queries have.
Variable share_heads(const Variable& x, const Variable& query) {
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

Variable with_rank(Variable x, int rank) {
  while (x.valid() && x.rank() < rank) x = expand_dims(x, 0);
  return x;
}

/// The two calls of graph/calls.h. Their bodies store the scores, and so do all higher derivatives.
class FusedAttention {
 public:
  FusedAttention(const Variable& mask, bool is_causal, double dropout)
      : is_masked_(mask.valid()), is_causal_(is_causal), dropout_(dropout) {}

  Variable operator()(const Variable& query, const Variable& key, const Variable& value, const Variable& mask) const {
    // The kernels compute in the operands' type, and the bodies must mean the same.
    const Autocast as_given(DType::kBFloat16, false);
    const Program program = query.program();
    const int rank = std::max({query.rank(), key.rank(), value.rank()});
    Variables arguments = {with_rank(query, rank), with_rank(key, rank), with_rank(value, rank)};
    if (is_masked_) arguments.push_back(with_rank(mask, rank));
    if (dropout_ > 0) arguments.push_back(ir::fresh_random_key(program));
    const auto body = [&](const Variables& inside) {
      const Variable all = scores(inside);
      return Variables{matmul(dropped(weights(all), inside), inside[2]), internal::softmax_statistics(all, is_masked_)};
    };
    const auto gradient = [&](const Variables& inside, const Variables& outputs, const Variables& gradients) {
      return backward(inside, outputs, gradients[0]);
    };
    return ir::call(program, "fused_attention", body, arguments, {.gradient = gradient, .attributes = attributes()})[0];
  }

 private:
  ir::Attributes attributes() const {
    return {{"masked", int64_t{is_masked_}}, {"causal", int64_t{is_causal_}}, {"dropout", Array::scalar(dropout_)}};
  }

  Variable scores(const Variables& arguments) const {
    const Program program = arguments[0].program();
    Variable scores = matmul(arguments[0], matrix_transpose(arguments[1]));
    if (is_masked_) {
      const Variable& mask = arguments[3];
      scores = mask.dtype() == DType::kBool ? where(mask, scores, kHidden) : scores + mask;
    }
    if (!is_causal_) return scores;
    return where(arange(program, scores.size(-1)) <= expand_dims(arange(program, scores.size(-2)), 1), scores, kHidden);
  }

  Variable weights(const Variable& scores) const {
    return is_masked_ ? internal::masked_softmax(scores, -1) : softmax(scores, -1);
  }

  Variable dropped(const Variable& x, const Variables& arguments) const {
    if (dropout_ == 0) return x;
    const Variable& key = arguments[is_masked_ ? 4 : 3];
    const Variable draws = emit(x.program(), OpKind::kRandom, {key}, {{"dtype", "float32"}}, x.sizes());
    return where(draws >= dropout_, x * (dropout_ < 1 ? 1 / (1 - dropout_) : 1), 0);
  }

  Variable gradient_of_scores(const Variables& arguments, const Variable& weights, const Variable& gradient) const {
    const Variable of_weights = summed_like(matmul(gradient, matrix_transpose(arguments[2])), weights);
    return internal::softmax_backward(weights, dropped(of_weights, arguments));
  }

  Variables backward(const Variables& arguments, const Variables& outputs, const Variable& gradient) const {
    // The outputs only spare a kernel some work. The body does without them, so no derivative passes through them.
    const auto body = [&](const Variables& inside) {
      const Variable& given = inside[arguments.size()];
      const Variable all = weights(scores(inside));
      const Variable slopes = gradient_of_scores(inside, all, given);
      return Variables{matmul(slopes, inside[1]), matmul(matrix_transpose(slopes), inside[0]),
                       matmul(matrix_transpose(dropped(all, inside)), given)};
    };
    Variables operands = arguments;
    operands.insert(operands.end(), {gradient, stop_gradient(outputs[0]), stop_gradient(outputs[1])});
    Variables gradients =
        ir::call(gradient.program(), "fused_attention_backward", body, operands, {.attributes = attributes()});
    if (is_masked_ && is_float(arguments[3].dtype())) {
      gradients.push_back(gradient_of_scores(arguments, weights(scores(arguments)), gradient));
    }
    for (size_t i = 0; i < gradients.size(); ++i) gradients[i] = summed_like(gradients[i], arguments[i]);
    gradients.resize(arguments.size());
    return gradients;
  }

  static Variable summed_like(const Variable& x, const Variable& like) {
    return emit(x.program(), OpKind::kReduceTo, {x}, {}, like.sizes());
  }

  bool is_masked_, is_causal_;
  double dropout_;
};

Variable attend(const Variable& query, const Variable& key, const Variable& value, const Variable& mask,
                const AttentionOptions& options) {
  const auto with_dropout = [&](double rate) {
    return [&, rate] { return FusedAttention(mask, options.is_causal, rate)(query, key, value, mask); };
  };
  if (options.dropout_p == 0) return with_dropout(0)();
  return either(internal::is_training(query.program()), with_dropout(options.dropout_p), with_dropout(0));
}

/// Gives each group of heads an axis, along which its keys and values broadcast. Nothing, unless the counts are known.
Variable attend_in_groups(const Variable& query, const Variable& key, const Variable& value, const Variable& mask,
                          const AttentionOptions& options) {
  const int64_t heads = query.shape().end()[-3];
  const int64_t groups = key.shape().end()[-3];
  const int64_t masks = mask.valid() && mask.rank() >= 3 ? mask.shape().end()[-3] : 1;
  const bool has_room = std::max({query.rank(), key.rank(), value.rank()}) < static_cast<int>(kMaxRank);
  if (heads <= 0 || groups <= 0 || heads % groups != 0 || value.shape().end()[-3] != groups ||
      (masks != 1 && masks != heads) || !has_room) {
    return {};
  }
  const auto grouped = [&](const Variable& x) {
    if (!x.valid() || x.rank() < 3) return x;
    if (x.shape().end()[-3] != heads) return expand_dims(x, -3);
    Sizes sizes = x.sizes();
    sizes.end()[-3] = heads / groups;
    sizes.insert(sizes.end() - 3, groups);
    return reshaped(x, sizes);
  };
  const Variable result = attend(grouped(query), grouped(key), grouped(value), grouped(mask), options);
  return merged(result, result.rank() - 4, result.rank() - 2);
}

/// The shape of query @ keyᵀ.
Shape shape_of_scores(const Variable& query, const Variable& key, bool shares_heads) {
  Shape of_keys(key.shape().begin(), key.shape().end() - 2);
  if (shares_heads) of_keys.back() = 1;
  Shape shape = ir::broadcast_shapes({query.shape().begin(), query.shape().end() - 2}, of_keys);
  shape.insert(shape.end(), {query.shape().end()[-2], key.shape().end()[-2]});
  return shape;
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
  require(0 <= options.dropout_p && options.dropout_p <= 1, "the dropout probability is {}, but must be from 0 to 1.",
          options.dropout_p);
  for (const Variable& x : {key, value}) {
    require(!options.enable_gqa || (x.rank() >= 3 && query.rank() >= 3),
            "enable_gqa needs heads along axis -3, but there are {} and {}.", internal::type_name(query),
            internal::type_name(x));
  }
  if (options.attn_mask.valid()) {
    internal::require_broadcasts_to("attn_mask", options.attn_mask, shape_of_scores(query, key, options.enable_gqa));
  }

  const auto body = [&](const Variables& inside) {
    const Variable queries = scaled(inside[0], options.scale);
    const bool adds = inside[3].valid() && is_float(inside[3].dtype());
    const Variable mask = adds ? astype(inside[3], queries.dtype()) : inside[3];
    if (!options.enable_gqa) return attend(queries, inside[1], inside[2], mask, options);
    Variable grouped = attend_in_groups(queries, inside[1], inside[2], mask, options);
    if (grouped.valid()) return grouped;
    return attend(queries, share_heads(inside[1], queries), share_heads(inside[2], queries), mask, options);
  };
  return internal::composite("scaled_dot_product_attention", {query, key, value, options.attn_mask}, body);
}

}  // namespace refluent::nn
