#include "nn/adam.h"

#include "ops/elementwise.h"

namespace refluent::optim {

Adam::Adam(const AdamOptions& options, bool decoupled)
    : Optimizer({decoupled ? "AdamW" : "Adam", options.lr, options.clip_norm, options.name, options.lazy}),
      options_(options),
      decoupled_(decoupled),
      weight_decay_(options.weight_decay.value_or(decoupled ? 0.01 : 0)) {
  require_range("betas[0]", options.betas[0], 1);
  require_range("betas[1]", options.betas[1], 1);
  require_range("eps", options.eps);
  require_range("weight_decay", weight_decay_);
}

Variable Adam::update(const Step& step) const {
  const auto [beta1, beta2] = options_.betas;
  // Both bias corrections go into two scalars, which leaves each element one square root and one division.
  const Variable count = step.count();
  const Variable root_correction = sqrt(1 - refluent::pow(beta2, count));
  const Variable step_size = step.factor(step.lr * root_correction / (1 - refluent::pow(beta1, count)));
  const Variable eps = step.factor(root_correction * options_.eps);

  Variable parameter = step.parameter;
  Variable gradient = step.gradient;
  if (weight_decay_ != 0 && decoupled_) parameter *= step.factor(1 - step.lr * weight_decay_);
  if (weight_decay_ != 0 && !decoupled_) gradient += parameter * weight_decay_;

  const auto store = [&](const Variable& slot, const Variable& next) {
    Step::store(slot, step.in_used_rows(next, slot));
    return next;
  };
  const auto moving_average = [&](const std::string& name, double beta, const Variable& sample) {
    const Variable slot = step.state(name);
    const Variable kept = slot * beta;
    return store(slot, kept + sample * (1 - beta));
  };
  const Variable first = moving_average("exp_avg", beta1, gradient);
  Variable second = moving_average("exp_avg_sq", beta2, square(gradient));
  if (options_.amsgrad) {
    const Variable greatest = step.state("max_exp_avg_sq");
    second = store(greatest, maximum(greatest, second));
  }
  return step.in_used_rows(parameter - first / (sqrt(second) + eps) * step_size, step.parameter);
}

}  // namespace refluent::optim
