#include "nn/losses.h"

#include <limits>
#include "graph/messages.h"
#include "nn/activations.h"
#include "nn/arguments.h"
#include "nn/building.h"
#include "nn/softmax.h"
#include "ops/ops.h"
#include "ops/support.h"

namespace refluent::nn {
namespace {

using internal::composite;
using internal::require;
using internal::require_float;

Variable reduce(const Variable& losses, Reduction reduction) {
  require(reduction != Reduction::kBatchMean, "the reduction 'batchmean' is only for kl_div.");
  if (reduction == Reduction::kNone) return losses;
  return reduction == Reduction::kSum ? sum(losses) : mean(losses);
}

/// A product in which a weight of zero cancels an infinite loss, in the gradient too. The weight may be left out.
Variable weighted(const Variable& losses, const Variable& weight) {
  return weight.valid() ? where((weight == 0) & isinf(losses), 0, losses) * weight : losses;
}

int class_axis(const Variable& scores) { return scores.rank() == 1 ? 0 : 1; }

void require_scores(const Variable& scores, const Variable& target, const Variable& weight) {
  require_float("the input", scores);
  internal::require_rank("the input", scores, 1, kMaxRank, "[batch, classes, ...] or [classes]");
  require(target.valid(), "the target is missing.");
  internal::allow_weight("the weight", weight, scores, {scores.shape()[class_axis(scores)]});
}

void require_labels(const Variable& scores, const Variable& labels) {
  internal::require_integer("the labels", labels);
  Shape shape = scores.shape();
  shape.erase(shape.begin() + class_axis(scores));
  require(ir::compatible({labels.dtype(), labels.shape()}, {labels.dtype(), shape}),
          "the labels have shape {}, but must have shape {}: that of the input {} without its classes, on axis {}.",
          to_string(labels.shape()), to_string(shape), internal::type_name(scores), class_axis(scores));
}

/// The loss against each class at once, where `targets` holds each one's weight or is left out for ones.
Variable class_total(const Variable& log_probabilities, const Variable& targets, const Variable& weight) {
  const int axis = class_axis(log_probabilities);
  const Variable by_class = along(weight, axis, log_probabilities.rank());
  return -sum(weighted(weighted(log_probabilities, targets), by_class), {.axis = axis});
}

/// The part of a target that smoothing gives to each class.
Variable smoothing_share(const Variable& scores, double label_smoothing) {
  return label_smoothing / internal::as_float(scores.program(), scores.size(class_axis(scores)), scores.dtype());
}

Variable loss_of_labels(const Variable& log_probabilities, const Variable& target, const Variable& weight,
                        const CrossEntropyOptions& options) {
  const Variable given = astype(target, DType::kInt64);
  const Variable counted = given != options.ignore_index;
  const Variable usable = where(counted, given, 0);
  const Variable labels = check(usable, usable >= 0, "a label is negative, and is not ignore_index.");
  const int64_t last = log_probabilities.rank() - 1;
  const Variable rows = last > 1 ? moveaxis(log_probabilities, 1, last) : log_probabilities;
  const Variable label_weights = weight.valid() ? take(weight, labels, 0) : Variable();
  const double smoothing = options.label_smoothing;
  Variable losses =
      weighted(-ir::emit(ir::OpKind::kGather, {rows, labels}, {{"axis", last}, {"batch", last}}), label_weights);
  if (smoothing > 0) {
    const Variable spread = class_total(log_probabilities, {}, weight) * smoothing_share(log_probabilities, smoothing);
    losses = smoothing == 1 ? spread : losses * (1 - smoothing) + spread;
  }
  losses = where(counted, losses, 0);
  if (options.reduction != Reduction::kMean) return reduce(losses, options.reduction);
  return sum(losses) / sum(weight.valid() ? where(counted, label_weights, 0) : astype(counted, losses.dtype()));
}

/// `target`, which must have the shape of `x`, in its type. Unknown sizes are compared by the run.
Variable matching(const Variable& target, const Variable& x) {
  require(target.valid(), "the target is missing.");
  internal::require_shape("the target", target, x.shape());
  return internal::with_sizes(stored_as(beside(x, target), target), 0, x.sizes(),
                              "the target must have the shape of the input");
}

/// A loss that is a function of x - target.
Variable of_difference(const std::string& name, const Variable& x, const Variable& target, Reduction reduction,
                       const std::function<Variable(const Variable&)>& loss) {
  require_float("the input", x);
  require(target.valid(), "the target is missing.");
  // Predictions [n, 1] against targets [n] compare every pair, and still train after a fashion.
  if (target.rank() > 0 && !ir::compatible({x.dtype(), x.shape()}, {x.dtype(), target.shape()})) {
    ir::warn(fmt::format("{}: the input {} and the target {} differ in shape, and are broadcast together.",
                         ir::describe(*ir::Site::current()), internal::type_name(x), internal::type_name(target)));
  }
  return composite(name, {x, target},
                   [&](const Variables& inside) { return reduce(loss(inside[0] - inside[1]), reduction); });
}

/// Half the square within `limit`, and the tangent beyond it, times `scale`.
Variable huber(const Variable& difference, double limit, double scale) {
  const Variable distance = abs(difference);
  return where(distance < limit, square(difference) * (scale / 2), (distance - limit / 2) * (limit * scale));
}

void allow_element_weight(std::string_view what, const Variable& weight, const Variable& x) {
  if (!weight.valid()) return;
  internal::require_weight(what, weight, x, weight.shape());
  internal::require_broadcasts_to(what, weight, x.shape());
}

}  // namespace

Variable cross_entropy(const Input& logits, const Variable& target, const CrossEntropyOptions& options) {
  const ir::Site site("cross_entropy", logits.location);
  require_scores(logits, target, options.weight);
  const double smoothing = options.label_smoothing;
  require(0 <= smoothing && smoothing <= 1, "label_smoothing is {}, but must be from 0 to 1.", smoothing);
  const bool has_labels = !is_float(target.dtype());
  if (has_labels) {
    require_labels(logits, target);
  } else {
    require(target.rank() == logits.rank(),
            "the target is {}. Labels must be integers, and probabilities must have the shape of the input {}.",
            internal::type_name(target), internal::type_name(logits));
    require(options.ignore_index < 0, "ignore_index is only for labels, but the target holds probabilities.");
  }
  return composite("cross_entropy", {logits, target, options.weight}, [&](const Variables& inside) {
    const Variable log_probabilities = log_softmax(inside[0], class_axis(logits));
    if (has_labels) return loss_of_labels(log_probabilities, inside[1], inside[2], options);
    Variable targets = matching(inside[1], inside[0]);
    if (smoothing > 0) targets = targets * (1 - smoothing) + smoothing_share(inside[0], smoothing);
    return reduce(class_total(log_probabilities, targets, inside[2]), options.reduction);
  });
}

Variable nll_loss(const Input& log_probabilities, const Variable& target, const NllLossOptions& options) {
  const ir::Site site("nll_loss", log_probabilities.location);
  require_scores(log_probabilities, target, options.weight);
  require_labels(log_probabilities, target);
  return composite("nll_loss", {log_probabilities, target, options.weight}, [&](const Variables& inside) {
    return loss_of_labels(inside[0], inside[1], inside[2],
                          {.ignore_index = options.ignore_index, .reduction = options.reduction});
  });
}

Variable mse_loss(const Input& x, const Variable& target, const LossOptions& options) {
  const ir::Site site("mse_loss", x.location);
  return of_difference("mse_loss", x, target, options.reduction, [](const Variable& d) { return square(d); });
}

Variable l1_loss(const Input& x, const Variable& target, const LossOptions& options) {
  const ir::Site site("l1_loss", x.location);
  return of_difference("l1_loss", x, target, options.reduction, [](const Variable& d) { return abs(d); });
}

Variable smooth_l1_loss(const Input& x, const Variable& target, const SmoothL1LossOptions& options) {
  const ir::Site site("smooth_l1_loss", x.location);
  const double beta = options.beta;
  require(beta >= 0, "beta is {}, but must not be negative.", beta);
  return of_difference("smooth_l1_loss", x, target, options.reduction,
                       [&](const Variable& d) { return beta == 0 ? abs(d) : huber(d, beta, 1 / beta); });
}

Variable huber_loss(const Input& x, const Variable& target, const HuberLossOptions& options) {
  const ir::Site site("huber_loss", x.location);
  require(options.delta > 0, "delta is {}, but must be positive.", options.delta);
  return of_difference("huber_loss", x, target, options.reduction,
                       [&](const Variable& d) { return huber(d, options.delta, 1); });
}

Variable binary_cross_entropy(const Input& probabilities, const Variable& target,
                              const BinaryCrossEntropyOptions& options) {
  const ir::Site site("binary_cross_entropy", probabilities.location);
  require_float("the input", probabilities);
  allow_element_weight("the weight", options.weight, probabilities);
  return composite("binary_cross_entropy", {probabilities, target, options.weight}, [&](const Variables& inside) {
    const Variable p = check(inside[0], (inside[0] >= 0) & (inside[0] <= 1),
                             "a probability is outside [0, 1]. For logits, use binary_cross_entropy_with_logits.");
    const Variable t = matching(inside[1], p);
    const auto bounded = [](const Variable& logarithm) { return where(logarithm < -100, -100, logarithm); };
    // The slope 1 / p would overflow on its way to the sigmoid that made p, whose own slope cancels it.
    const Variable log_p = log(p.dtype() == DType::kFloat64 ? p : where(p < 0x1p-100, stop_gradient(p), p));
    const Variable of_positives = t * bounded(log_p);
    return reduce(weighted((t - 1) * bounded(log1p(-p)) - of_positives, inside[2]), options.reduction);
  });
}

Variable binary_cross_entropy_with_logits(const Input& logits, const Variable& target,
                                          const BinaryCrossEntropyWithLogitsOptions& options) {
  const ir::Site site("binary_cross_entropy_with_logits", logits.location);
  require_float("the input", logits);
  allow_element_weight("the weight", options.weight, logits);
  allow_element_weight("pos_weight", options.pos_weight, logits);
  const auto loss = [&](const Variables& inside) {
    const Variable& x = inside[0];
    const Variable t = matching(inside[1], x);
    // The loss is positives * softplus(-x) + negatives * softplus(x). Split so, it has no terms that cancel.
    const Variable positives = inside[3].valid() ? inside[3] * t : t;
    const Variable negatives = 1 - t;
    const Variable is_negative = x < 0;
    const Variable tail = log1p(exp(where(is_negative, x, -x)));
    const Variable linear = weighted(x, where(is_negative, -positives, negatives));
    const Variable losses = linear + (inside[3].valid() ? (positives + negatives) * tail : tail);
    return reduce(weighted(losses, inside[2]), options.reduction);
  };
  return composite("binary_cross_entropy_with_logits", {logits, target, options.weight, options.pos_weight}, loss);
}

Variable kl_div(const Input& log_probabilities, const Variable& target, const KlDivOptions& options) {
  const ir::Site site("kl_div", log_probabilities.location);
  require_float("the input", log_probabilities);
  require_float("the target", target);
  return composite("kl_div", {log_probabilities, target}, [&](const Variables& inside) {
    const Variable& x = inside[0];
    const Variable& t = inside[1];
    const Variable share = options.log_target ? exp(t) : t;
    const Variable log_share =
        options.log_target ? where(t == -std::numeric_limits<double>::infinity(), 0, t) : where(t == 0, 0, log(t));
    const Variable losses = weighted(log_share - x, share);
    if (options.reduction != Reduction::kBatchMean) return reduce(losses, options.reduction);
    return x.rank() == 0 ? sum(losses) : sum(losses) / internal::as_float(x.program(), x.size(0), losses.dtype());
  });
}

}  // namespace refluent::nn
