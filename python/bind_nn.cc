#include "python/nn_arguments.h"

namespace refluent::python {
namespace {

/// Any size may be None, as in a variable's `shape`.
using NormalizedShape = std::vector<std::optional<int64_t>>;

Shape shape_of(const NormalizedShape& sizes) {
  Shape shape;
  for (const std::optional<int64_t>& size : sizes) shape.push_back(size.value_or(kUnknown));
  return shape;
}

void bind_normalization(nb::module_& module) {
  define_op(module, "batch_norm",
            "input, running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5",
            "Standardises each channel of input[batch, channels, ...]. With training, it uses the batch's statistics "
            "and updates the running ones, if there are any; a test clone uses those instead.",
            [](const Variable& x, const Maybe& mean, const Maybe& variance, const Maybe& weight, const Maybe& bias,
               bool training, double momentum,
               double eps) { return nn::batch_norm(x, mean, variance, weight, bias, {training, momentum, eps}); });
  define_op(module, "instance_norm",
            "input, running_mean=None, running_var=None, weight=None, bias=None, use_input_stats=True, momentum=0.1, "
            "eps=1e-5",
            "Like batch_norm, but each row of the batch has statistics of its own.",
            [](const Variable& x, const Maybe& mean, const Maybe& variance, const Maybe& weight, const Maybe& bias,
               bool use_input_stats, double momentum, double eps) {
              return nn::instance_norm(x, mean, variance, weight, bias, {use_input_stats, momentum, eps});
            });
  define_op(module, "layer_norm", "input, normalized_shape, weight=None, bias=None, eps=1e-5",
            "Standardises over the last axes, whose sizes are normalized_shape.",
            [](const Variable& x, const NormalizedShape& shape, const Maybe& weight, const Maybe& bias, double eps) {
              return nn::layer_norm(x, shape_of(shape), weight, bias, {eps});
            });
  define_op(module, "group_norm", "input, num_groups, weight=None, bias=None, eps=1e-5",
            "Standardises each group of channels in each row of input[batch, channels, ...].",
            [](const Variable& x, int64_t groups, const Maybe& weight, const Maybe& bias, double eps) {
              return nn::group_norm(x, groups, weight, bias, {eps});
            });
  define_op(module, "rms_norm", "input, normalized_shape, weight=None, eps=None",
            "Divides by the root mean square over the last axes, whose sizes are normalized_shape.",
            [](const Variable& x, const NormalizedShape& shape, const Maybe& weight, std::optional<double> eps) {
              return nn::rms_norm(x, shape_of(shape), weight, {eps});
            });
  using AxisList = std::vector<int64_t>;
  define_op(module, "normalize", "input, p=2.0, axis=None, eps=1e-12, *, dim=None",
            "Divides by the p-norm along some axes, by default axis 1, or by eps if that is greater.",
            [](const Variable& x, double p, const std::optional<AxisList>& axis, double eps,
               const std::optional<AxisList>& dim) { return nn::normalize(x, {p, axis_or_dim(axis, dim, {1}), eps}); });
  define_op(
      module, "cosine_similarity", "x1, x2, axis=None, eps=1e-8, *, dim=None",
      "The cosine of the angle between vectors along an axis, by default axis 1.",
      [](const Variable& a, const Variable& b, std::optional<int64_t> axis, double eps, std::optional<int64_t> dim) {
        return nn::cosine_similarity(a, b, {axis_or_dim<int64_t>(axis, dim, 1), eps});
      });
}

void bind_sequence_layers(nb::module_& module) {
  define_op(module, "embedding", "input, weight, padding_idx=None",
            "The row of weight[count, width] for each id. The row at padding_idx gets no gradient.",
            [](const Variable& ids, const Variable& weight, std::optional<int64_t> padding_idx) {
              return nn::embedding(ids, weight, {padding_idx});
            });
  define_op(module, "one_hot", "tensor, num_classes=-1",
            "int64 zeros along a new last axis, with a 1 at each id. -1 means one more class than the greatest id.",
            [](const Variable& ids, const Size& classes) {
              return nn::one_hot(ids, classes.known() == -1 ? std::nullopt : std::optional(classes));
            });
  define_op(module, "scaled_dot_product_attention",
            "query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False",
            "softmax(query @ key.mT * scale) @ value. A mask of bools says which keys a query may see, and one of "
            "floats is added to the scores. A query that may see no key gives zeros.",
            [](const Variable& query, const Variable& key, const Variable& value, const Maybe& mask, double dropout_p,
               bool is_causal, std::optional<double> scale, bool enable_gqa) {
              return nn::scaled_dot_product_attention(query, key, value,
                                                      {mask, dropout_p, is_causal, scale, enable_gqa});
            });
  define_op(module, "lstm", "xs, h0, c0, w_ih, w_hh, bias=None, lengths=None, reverse=False",
            "One LSTM layer over xs[time, batch, in], with PyTorch's weight layout. Gives (hs, h, c). Past its length "
            "a row's state stands still, and its outputs are zero.",
            [](const Variable& xs, const Maybe& h0, const Maybe& c0, const Variable& w_ih, const Variable& w_hh,
               const Maybe& bias, const Maybe& lengths, bool reverse) {
              const auto [hs, h, c] = nn::lstm(xs, h0, c0, w_ih, w_hh, bias, {lengths, reverse});
              return std::tuple(hs, h, c);
            });
  define_op(module, "gru", "xs, h0, w_ih, w_hh, b_ih=None, b_hh=None, lengths=None, reverse=False",
            "One GRU layer over xs[time, batch, in], with PyTorch's weight layout. Gives (hs, h). Past its length a "
            "row's state stands still, and its outputs are zero.",
            [](const Variable& xs, const Maybe& h0, const Variable& w_ih, const Variable& w_hh, const Maybe& b_ih,
               const Maybe& b_hh, const Maybe& lengths, bool reverse) {
              const auto [hs, h] = nn::gru(xs, h0, w_ih, w_hh, b_ih, b_hh, {lengths, reverse});
              return std::tuple(hs, h);
            });
}

void define_dropout(nb::module_& module, const char* name, decltype(&nn::dropout) function, const char* doc) {
  define_op(module, name, "input, p=0.5, training=True", doc,
            [function](const Variable& x, double p, bool training) { return function(x, p, {training}); });
}

void bind_regularisers(nb::module_& module) {
  define_dropout(module, "dropout", nn::dropout,
                 "Zeroes each element with probability p, and divides the others by 1 - p. A test clone does neither.");
  define_dropout(module, "dropout1d", nn::dropout1d, "dropout of whole channels of input[batch, channels, length].");
  define_dropout(module, "dropout2d", nn::dropout2d,
                 "dropout of whole channels of input[batch, channels, height, width].");
  define_dropout(module, "dropout3d", nn::dropout3d,
                 "dropout of whole channels of input[batch, channels, depth, height, width].");
  define_function(module, "is_training", "", "A bool that is true, except in a test clone. Pass it to `cond`.",
                  [](const Call& call) { return nn::is_training(call.program()); });
  define_op(module, "clip_by_norm", "x, max_norm", "Scales x down, if need be, to a Euclidean norm of max_norm.",
            [](const Variable& x, const Operand& max_norm) { return nn::clip_by_norm(x, max_norm); });
  define_op(module, "global_norm", "values", "The Euclidean norm of all the elements of all the values.",
            [](const Variables& values) { return nn::global_norm(values); });
  define_op(module, "clip_by_global_norm", "values, max_norm",
            "Scales all the values down by one factor, if need be, to a global norm of max_norm.",
            [](const Variables& values, const Operand& max_norm) { return nn::clip_by_global_norm(values, max_norm); });
}

}  // namespace

void bind_nn(nb::module_& module) {
  nb::module_ layers = module.def_submodule("nn", "Layers and losses, as in torch.nn.functional.");
  define_op(layers, "linear", "input, weight, bias=None", "input[..., in] @ weight[out, in].T + bias[out].",
            [](const Variable& x, const Variable& weight, const Maybe& bias) { return nn::linear(x, weight, bias); });
  bind_activations(layers);
  bind_image_layers(layers);
  bind_normalization(layers);
  bind_sequence_layers(layers);
  bind_regularisers(layers);
  bind_losses(layers);
}

}  // namespace refluent::python
