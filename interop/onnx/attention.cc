// Attention, and the other ops of language models that keep a state from one call to the next.
#include "control_flow/control_flow.h"
#include "interop/convolution.h"
#include "interop/onnx/node.h"
#include "nn/activations.h"
#include "nn/softmax.h"
#include "nn/softmax_parts.h"

namespace refluent::importers::onnx {
namespace {

/// [batch, heads, steps, width], from that or from [batch, steps, heads * width].
Variable split_heads(const Node& n, const Variable& x, const char* heads) {
  if (x.rank() == 4) return x;
  const int64_t count = n.integer(heads);
  return permute_dims(reshape(x, {x.size(0), x.size(1), count, x.size(2) / count}), {0, 2, 1, 3});
}

Variable like_query(const Node& n, const Variable& x) {
  return n[0].rank() == 4 ? x : ops::merged(permute_dims(x, {0, 2, 1, 3}), 2, 4);
}

/// Each head of `x` repeated, so that it has as many as the query.
Variable shared_heads(const Variable& x, const Variable& query, int axis) {
  const Size sharing = query.size(axis) / x.size(axis);
  return sharing.known() == 1 ? x : repeat(x, to_operand(sharing), axis);
}

Variable masked_scores(const Node& n, Variable scores) {
  const auto hide_unless = [&](const Variable& is_seen) { scores = where(is_seen, scores, -kInfinity); };
  if (n.given(3)) {
    require(n[3].rank() > 0, "the mask needs an axis for the keys");
    std::vector<PadWidth> widths(n[3].rank());
    widths.back().after = scores.size(3) - n[3].size(-1);
    if (n[3].dtype() == DType::kBool) {
      hide_unless(pad(n[3], widths));
    } else {
      const Variable bias = pad(cast(n[3], scores.dtype()), widths, {.value = -kInfinity});
      scores = scores + bias;
      hide_unless(bias != -kInfinity);
    }
  }
  // The queries come after the keys of an inner cache, and are the last of those that an outer one holds.
  const Variable keys = arange(n.program, scores.size(3));
  Variable queries = expand_dims(arange(n.program, scores.size(2)), 1);
  if (n.given(4)) {
    queries = queries + to_operand(n[4].size(2));
  } else if (n.given(6)) {
    queries = queries + (along(n[6], 0, 4) - to_operand(scores.size(2)));
  }
  if (n.flag("is_causal")) hide_unless(keys <= queries);
  if (const int64_t left = n.integer("left_window_size", -1); left >= 0) hide_unless(queries - keys <= left);
  if (const int64_t right = n.integer("right_window_size", -1); right >= 0) hide_unless(keys - queries <= right);
  if (n.given(6)) hide_unless(keys < along(n[6], 0, 4));
  return scores;
}

Variables attention(const Node& n) {
  const Variable query = split_heads(n, n[0], "q_num_heads");
  const auto with_past = [&](size_t now, size_t past) {
    const Variable present = split_heads(n, n[now], "kv_num_heads");
    return n.given(past) ? concat({n[past], present}, 2) : present;
  };
  const Variable key = with_past(1, 4);
  const Variable value = with_past(2, 5);
  const Operand scale = n.has("scale") ? Operand(n.real("scale")) : reciprocal(sqrt(as_scalar(query.size(3), query)));

  Variables stages = {matmul(query, matrix_transpose(shared_heads(key, query, 1))) * scale};
  const double cap = n.real("softcap", 0);
  stages.push_back(cap > 0 ? tanh(stages.back() / cap) * cap : stages.back());
  stages.push_back(masked_scores(n, stages.back()));
  const Variable scores = cast(stages.back(), n.dtype("softmax_precision", query.dtype()));
  const bool may_hide_all = n.given(3) || n.given(6) || n.integer("left_window_size", -1) >= 0;
  stages.push_back(cast(may_hide_all ? nn::internal::masked_softmax(scores, -1) : nn::softmax(scores), query.dtype()));
  return {like_query(n, matmul(stages.back(), shared_heads(value, query, 1))), key, value,
          stages[n.integer("qk_matmul_output_mode", 0)]};
}

Variable rotary_embedding(const Node& n) {
  const Variable x = split_heads(n, n[0], "num_heads");
  const int64_t asked = n.integer("rotary_embedding_dim", 0);
  const Size width = asked == 0 ? x.size(3) : Size(asked);
  const Size half = width / 2;
  const auto table = [&](size_t i) {
    return expand_dims(slice(n.given(3) ? take(n[i], n[3], 0) : n[i], 2, {0, half}), 1);
  };
  const bool interleaved = n.flag("interleaved");
  const Variable first = ops::sliced(x, 3, 0, half, interleaved ? 2 : 1);
  const Variable second = ops::sliced(x, 3, interleaved ? Size(1) : half, half, interleaved ? 2 : 1);
  const Variable cosines = table(1);
  const Variable sines = table(2);
  const Variable turned =
      stack({cosines * first - sines * second, sines * first + cosines * second}, interleaved ? 4 : 3);
  return like_query(n, concat({ops::merged(turned, 3, 5), slice(x, 3, {width})}, 3));
}

/// The state is [batch, heads, key width, value width], and a step's vectors are its rows or its columns.
Variables linear_attention(const Node& n) {
  const std::string rule = n.text("update_rule", "gated_delta");
  const bool decays = rule.starts_with("gated");
  const bool corrects = rule.ends_with("delta");
  const auto by_step = [&](size_t i, const char* heads) {
    require(n[i].rank() == 3, "its inputs must be [batch, steps, heads * width]");
    return ops::moved(split_heads(n, n[i], heads), 2, 0);
  };
  Variables sequences = {by_step(0, "q_num_heads"), by_step(1, "kv_num_heads"), by_step(2, "kv_num_heads")};
  const Variable key = sequences[1];
  if (decays) sequences.push_back(exp(by_step(4, "kv_num_heads")));
  if (corrects) sequences.push_back(expand_dims(ops::moved(n[5], 1, 0), -1));
  const Sizes sizes = {key.size(1), key.size(2), key.size(3), sequences[2].size(3)};
  const Variable initial = n.given(3) ? reshape(cast(n[3], key.dtype()), sizes) : zeros(n.program, sizes, key.dtype());

  const auto step = [&, source = ir::Site::current()](const Variables& carries, const Variables& now) -> LoopValues {
    const ir::Site site(source);
    const auto read = [](const Variable& state, const Variable& row) {
      return squeeze(matmul(expand_dims(row, 2), state), 2);
    };
    Variable state = decays ? carries[0] * expand_dims(now[3], -1) : carries[0];
    const Variable written = corrects ? now.back() * (now[2] - read(state, now[1])) : now[2];
    state = state + expand_dims(now[1], -1) * expand_dims(written, 2);
    return {{state}, {read(shared_heads(state, now[0], 1), now[0])}};
  };
  const LoopValues values = scan(n.program, step, {initial}, sequences);
  const double given = n.real("scale", 0);
  const Operand scale = given != 0 ? Operand(given) : reciprocal(sqrt(as_scalar(key.size(3), key)));
  return {ops::merged(ops::moved(values.outputs[0], 0, 1), 2, 4) * scale, values.carries[0]};
}

Variables causal_convolution(const Node& n) {
  require(n[0].rank() == 3 && n[1].rank() == 3, "its input and its weight must have rank 3");
  const std::optional<int64_t> channels = n[1].size(0).known();
  require(channels.has_value(), "the number of its channels must be known");
  const Size kept = n[1].size(2) - 1;
  const Variable past = n.given(3) ? n[3] : zeros(n.program, {n[0].size(0), n[0].size(1), kept}, n[0].dtype());
  const Variable whole = concat({past, n[0]}, 2);
  const Variable result = convolve(whole, n[1], n.maybe(2), {}, *channels);
  return {n.text("activation", "none") == "none" ? result : nn::silu(result),
          ops::sliced(whole, 2, n[0].size(2), kept)};
}

constexpr Rule<Node> kRules[] = {
    {"Attention",
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode=0|1|2|3 right_window_size scale "
     "softcap "
     "softmax_precision=1|10|11|16",
     attention},
    {"CausalConvWithState", "activation=none|silu|swish", causal_convolution},
    {"LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule=linear|gated|delta|gated_delta",
     linear_attention},
    {"RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", rotary_embedding},
};

}  // namespace

Table attention_rules() { return kRules; }

}  // namespace refluent::importers::onnx
