// Products, normalisation and attention.
#include "interop/convolution.h"
#include "interop/norms.h"
#include "interop/onnx/node.h"
#include "nn/softmax.h"

namespace refluent::importers::onnx {
namespace {

double epsilon(const Node& n) { return n.real("epsilon", 1e-5); }

Variable gemm(const Node& n) {
  const auto matrix = [&](size_t i, const char* name) { return n.flag(name) ? matrix_transpose(n[i]) : n[i]; };
  const Variable product = scaled(matmul(matrix(0, "transA"), matrix(1, "transB")), n.real("alpha", 1));
  return n.given(2) ? product + scaled(n[2], n.real("beta", 1)) : product;
}

Variables batch_norm(const Node& n) {
  const Variable x = n[0].rank() == 1 ? expand_dims(n[0], 1) : n[0];
  const auto like_input = [&](const Variable& y) { return n[0].rank() == 1 ? squeeze(y, 1) : y; };
  if (!n.flag("training_mode")) return {like_input(batch_normalized(x, n[1], n[2], n[3], n[4], epsilon(n)))};
  const Integers axes = ops::other_axes({1}, x.rank());
  const double momentum = n.real("momentum", 0.9);
  return {like_input(batch_normalized(x, n[1], n[2], {}, {}, epsilon(n))),
          n[3] * momentum + mean(x, {axes}) * (1 - momentum), n[4] * momentum + var(x, {axes}) * (1 - momentum)};
}

Variables layer_norm(const Node& n) {
  const Variable result = layer_normalized(n[0], n.axis(-1), n[1], n.maybe(2), epsilon(n));
  if (!n.wants(1) && !n.wants(2)) return {result};
  const Integers axes = axis_range(n.axis(-1), n[0].rank());
  return {result, cast(mean(n[0], {axes, true}), DType::kFloat32),
          cast(reciprocal(sqrt(var(n[0], {axes, true}) + epsilon(n))), DType::kFloat32)};
}

// Before opset 21, the scale and the bias have one element for each group.
Variable group_norm(const Node& n) {
  const Variable& x = n[0];
  const auto per_channel = [&](const Variable& v) {
    return n.op.opset < 21 ? repeat(v, to_operand(x.size(1) / v.size(0))) : v;
  };
  return group_normalized(x, n.integer("num_groups"), per_channel(n[1]), per_channel(n[2]), epsilon(n));
}

Variable mean_variance_norm(const Node& n) {
  const Integers axes = n.has("axes") ? n.integers("axes") : Integers{0, 2, 3};
  return (n[0] - mean(n[0], {axes, true})) / (refluent::std(n[0], {axes, true}) + 1e-9);
}

Variable lp_norm(const Node& n) {
  const Variable norm = linalg::vector_norm(n[0], {n.axis(-1), true, n.real("p", 2)});
  return n[0] / where(norm == 0, 1, norm);
}

Variable local_response_norm(const Node& n) {
  const Variable& x = n[0];
  const int64_t size = n.integer("size");
  require(x.rank() >= 2, "the input must be [batch, channels, ...]");
  const Variable planes = expand_dims(ops::merged(square(x), 2, x.rank()), 1);
  const WindowLayout channels{.kernel = {size, 1}, .padding = {(size - 1) / 2, 0, size / 2, 0}};
  const Variable sums = nn::internal::window_sums(planes, completed(channels, planes));
  const double alpha = n.real("alpha", 1e-4) / static_cast<double>(size);
  return x / pow(reshape(sums, x.sizes()) * alpha + n.real("bias", 1), n.real("beta", 0.75));
}

/// [batch, heads, steps, width], from that or from [batch, steps, heads * width].
Variable split_heads(const Node& n, const Variable& x, const char* heads) {
  if (x.rank() == 4) return x;
  const int64_t count = n.integer(heads);
  return permute_dims(reshape(x, {x.size(0), x.size(1), count, x.size(2) / count}), {0, 2, 1, 3});
}

Variable like_query(const Node& n, const Variable& x) {
  return n[0].rank() == 4 ? x : ops::merged(permute_dims(x, {0, 2, 1, 3}), 2, 4);
}

Variable masked_scores(const Node& n, Variable scores) {
  const Variable keys = arange(n.program, scores.size(3));
  if (n.given(3)) {
    const Variable bias = n[3].dtype() == DType::kBool ? where(n[3], 0, -kInfinity) : n[3];
    require(bias.rank() > 0, "the mask needs an axis for the keys");
    std::vector<PadWidth> widths(bias.rank());
    widths.back().after = scores.size(3) - bias.size(-1);
    scores = scores + cast(pad(bias, widths, {.value = -kInfinity}), scores.dtype());
  }
  if (n.flag("is_causal")) {
    const Variable queries = arange(n.program, scores.size(2)) + to_operand(n.given(4) ? n[4].size(2) : Size(0));
    scores = where(keys <= expand_dims(queries, 1), scores, -kInfinity);
  }
  return n.given(6) ? where(keys < along(n[6], 0, 4), scores, -kInfinity) : scores;
}

Variables attention(const Node& n) {
  const Variable query = split_heads(n, n[0], "q_num_heads");
  const auto with_past = [&](size_t now, size_t past) {
    const Variable present = split_heads(n, n[now], "kv_num_heads");
    return n.given(past) ? concat({n[past], present}, 2) : present;
  };
  const Variable key = with_past(1, 4);
  const Variable value = with_past(2, 5);
  const Size sharing = query.size(1) / key.size(1);
  const auto shared = [&](const Variable& x) { return sharing.known() == 1 ? x : repeat(x, to_operand(sharing), 1); };
  const Operand scale = n.has("scale") ? Operand(n.real("scale")) : reciprocal(sqrt(as_scalar(query.size(3), query)));

  Variables stages = {matmul(query, matrix_transpose(shared(key))) * scale};
  stages.push_back(masked_scores(n, stages.back()));
  const double cap = n.real("softcap", 0);
  stages.push_back(cap > 0 ? tanh(stages.back() / cap) * cap : stages.back());
  stages.push_back(cast(nn::softmax(cast(stages.back(), n.dtype("softmax_precision", query.dtype()))), query.dtype()));
  return {like_query(n, matmul(stages.back(), shared(value))), key, value,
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

constexpr Rule<Node> kRules[] = {
    {"Attention",
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode=0|1|2|3 scale softcap softmax_precision=1|10|11|16",
     attention},
    {"BatchNormalization", "epsilon momentum spatial=1 training_mode", batch_norm},
    {"Einsum", "equation", [](const Node& n) { return einsum(n.text("equation"), n.inputs); }},
    {"Gemm", "alpha beta transA transB", gemm},
    {"GroupNormalization", "epsilon num_groups stash_type=1", group_norm},
    {"InstanceNormalization", "epsilon",
     [](const Node& n) { return instance_normalized(n[0], n[1], n[2], epsilon(n)); }},
    {"LRN", "alpha beta bias size", local_response_norm},
    {"LayerNormalization", "axis epsilon stash_type=1", layer_norm},
    {"LpNormalization", "axis p=1|2", lp_norm},
    {"MatMul", "", [](const Node& n) { return matmul(n[0], n[1]); }},
    {"MeanVarianceNormalization", "axes", mean_variance_norm},
    {"RMSNormalization", "axis epsilon stash_type=1",
     [](const Node& n) { return rms_normalized(n[0], n.axis(-1), n[1], epsilon(n)); }},
    {"RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", rotary_embedding},
};

}  // namespace

Table layer_rules() { return kRules; }

}  // namespace refluent::importers::onnx
