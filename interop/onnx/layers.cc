// Products and normalisation.
#include "interop/convolution.h"
#include "interop/norms.h"
#include "interop/onnx/node.h"
#include "nn/building.h"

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
  const auto from_running = [&] { return batch_normalized(x, n[1], n[2], n[3], n[4], epsilon(n)); };
  // Before opset 14, asking for the running statistics is what says so.
  if (!n.flag("training_mode") && (n.op.opset >= 14 || !n.wants(1))) return {like_input(from_running())};
  const Variable trains = nn::internal::is_training(n.program);
  const Variable y = either(trains, [&] { return batch_normalized(x, n[1], n[2], {}, {}, epsilon(n)); }, from_running);

  const Integers axes = ops::other_axes({1}, x.rank());
  const double momentum = n.real("momentum", 0.9);
  const auto moved = [&](const Variable& running, const Variable& observed) {
    return where(trains, running * momentum + cast(observed, running.dtype()) * (1 - momentum), running);
  };
  const Variables results = {like_input(y), moved(n[3], mean(x, {axes})), moved(n[4], var(x, {axes}))};
  // PyTorch keeps the unbiased variance, where the op gives the biased one.
  const Variable variance = n.op.is_from_pytorch ? moved(n[4], var(x, {axes, false, 1})) : results[2];
  const Variable has_rows = ops::product(x.sizes()).in(n.program) > 0;
  if (n[3].is_parameter() && n[4].is_parameter() && !n[3].is(n[4])) {
    ops::assign_statistic(n[3], stop_gradient(where(has_rows, results[1], n[3])));
    ops::assign_statistic(n[4], stop_gradient(where(has_rows, variance, n[4])));
  }
  return results;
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

constexpr Rule<Node> kRules[] = {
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
};

}  // namespace

Table layer_rules() { return kRules; }

}  // namespace refluent::importers::onnx
