#include "nn/sgd.h"

#include "base/error.h"
#include "ops/elementwise.h"

namespace refluent::optim {

SGD::SGD(const SGDOptions& options)
    : Optimizer({"SGD", options.lr, options.clip_norm, options.name}), options_(options) {
  require_range("momentum", options.momentum);
  require_range("dampening", options.dampening);
  require_range("weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    throw Error("SGD: nesterov needs a momentum, and no dampening.");
  }
}

Variable SGD::update(const Step& step) const {
  Variable direction = step.gradient;
  if (options_.weight_decay != 0) direction += step.parameter * options_.weight_decay;
  if (options_.momentum != 0) {
    Variable push = direction;
    // The first step is not dampened.
    if (options_.dampening != 0)
      push *= step.factor(1 - options_.dampening * astype(step.count() > 1, DType::kFloat64));
    const Variable buffer = step.state("momentum_buffer");
    const Variable velocity = Step::store(buffer, buffer * options_.momentum + push);
    direction = options_.nesterov ? direction + velocity * options_.momentum : velocity;
  }
  Variable rate = step.factor(step.lr);
  // Only a finite rate leaves alone the rows of an embedding that a batch does not use. Sure of that, a plan skips
  // them.
  if (!options_.lr.number) rate = check(rate, isfinite(rate), "lr must be finite");
  return step.parameter - direction * rate;
}

}  // namespace refluent::optim
