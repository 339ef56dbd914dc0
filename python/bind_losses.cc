// PyTorch's deprecated `size_average` and `reduce` are left out, so whatever followed them is keyword-only.
#include "python/nn_arguments.h"

namespace refluent::python {

template <>
struct Converter<nn::Reduction> {
  static nn::Reduction from(const Argument& argument) {
    return static_cast<nn::Reduction>(choose(argument, {"none", "mean", "sum", "batchmean"}));
  }
  static std::string annotation() { return "str"; }
};

void bind_losses(nb::module_& module) {
  using nn::Reduction;
  define_op(
      module, "cross_entropy",
      "input, target, weight=None, *, ignore_index=-100, reduction='mean', label_smoothing=0.0",
      "The loss of logits[batch, classes, ...] against integer labels, or against probabilities.",
      [](const Variable& x, const Variable& target, const Maybe& weight, int64_t ignore_index, Reduction reduction,
         double smoothing) { return nn::cross_entropy(x, target, {weight, ignore_index, reduction, smoothing}); });
  define_op(module, "nll_loss", "input, target, weight=None, *, ignore_index=-100, reduction='mean'",
            "cross_entropy of labels, given log-probabilities in place of logits.",
            [](const Variable& x, const Variable& target, const Maybe& weight, int64_t ignore_index,
               Reduction reduction) { return nn::nll_loss(x, target, {weight, ignore_index, reduction}); });
  define_op(module, "mse_loss", "input, target, *, reduction='mean'", "The squared difference.",
            [](const Variable& x, const Variable& y, Reduction reduction) { return nn::mse_loss(x, y, {reduction}); });
  define_op(module, "l1_loss", "input, target, *, reduction='mean'", "The absolute difference.",
            [](const Variable& x, const Variable& y, Reduction reduction) { return nn::l1_loss(x, y, {reduction}); });
  define_op(module, "smooth_l1_loss", "input, target, *, reduction='mean', beta=1.0",
            "Quadratic for differences below beta, and of slope 1 beyond.",
            [](const Variable& x, const Variable& target, Reduction reduction, double beta) {
              return nn::smooth_l1_loss(x, target, {reduction, beta});
            });
  define_op(module, "huber_loss", "input, target, reduction='mean', delta=1.0",
            "Half the square of differences below delta, and of slope delta beyond.",
            [](const Variable& x, const Variable& target, Reduction reduction, double delta) {
              return nn::huber_loss(x, target, {reduction, delta});
            });
  define_op(module, "binary_cross_entropy", "input, target, weight=None, *, reduction='mean'",
            "-t * log(p) - (1 - t) * log(1 - p), with each logarithm at least -100.",
            [](const Variable& p, const Variable& target, const Maybe& weight, Reduction reduction) {
              return nn::binary_cross_entropy(p, target, {weight, reduction});
            });
  define_op(
      module, "binary_cross_entropy_with_logits", "input, target, weight=None, *, reduction='mean', pos_weight=None",
      "binary_cross_entropy of sigmoid(input), which never overflows.",
      [](const Variable& x, const Variable& target, const Maybe& weight, Reduction reduction, const Maybe& pos_weight) {
        return nn::binary_cross_entropy_with_logits(x, target, {weight, reduction, pos_weight});
      });
  define_op(module, "kl_div", "input, target, *, reduction='mean', log_target=False",
            "target * (log(target) - input). The divergence of each row, averaged, is reduction='batchmean'.",
            [](const Variable& x, const Variable& target, Reduction reduction, bool log_target) {
              return nn::kl_div(x, target, {reduction, log_target});
            });
}

}  // namespace refluent::python
