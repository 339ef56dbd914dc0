#include "nn/normalization.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "nn/arguments.h"
#include "nn/building.h"
#include "ops/narrow.h"
#include "ops/ops.h"

namespace refluent::nn {
namespace {

using internal::allow_weight;
using internal::as_float;
using internal::composite;
using internal::require;

void require_eps(double eps) { require(eps >= 0, "eps is {}, but must not be negative.", eps); }

Variable total(const Variable& x, const ir::Integers& axes) { return sum(x, {.axis = axes, .keepdims = true}); }

/// One over the number of elements along some axes. A mean of none is 0, as a NaN would reach the weights' gradients.
Variable share_of_each(const Variable& x, const ir::Integers& axes) {
  return reciprocal(as_float(x.program(), Size::max(count_along(x, axes), 1), x.dtype()));
}

/// A mean that keeps its axes.
Variable average(const Variable& x, const ir::Integers& axes) { return total(x, axes) * share_of_each(x, axes); }

/// The first element along some axes, which it keeps. It is 0 if there is none.
Variable first_along(Variable x, const ir::Integers& axes) {
  for (const int64_t axis : axes) x = slice(x, static_cast<int>(axis), {0, 1});
  return total(x, axes);
}

/// The factor that brings a magnitude, or `least` if that is greater, to about 1. It is finite and not zero.
Variable unit_scale(const Variable& magnitude, double least) {
  const double tiny =
      ir::dispatch_float(magnitude.dtype(), []<typename T>(T) -> double { return std::numeric_limits<T>::min(); });
  return reciprocal(minimum(maximum(magnitude, std::max(least, tiny)), 1 / tiny));
}

/// No sum on the way can overflow. It has no gradient.
Variable mean_magnitude(const Variable& x, const ir::Integers& axes) {
  return total(abs(stop_gradient(x) * share_of_each(x, axes)), axes);
}

Variable times(const Variable& x, const Variable& weight) { return weight.valid() ? x * weight : x; }
Variable plus(const Variable& x, const Variable& bias) { return bias.valid() ? x + bias : x; }

/// The mean and variance of `x`, in two passes that neither magnify the mean's rounding nor leave the type's range.
///
/// They are taken of the deviations from a pivot, times a scale that brings those to about 1. The pivot is the mean as
/// first rounded, counted from a member so that equal values have no deviation at all, and the residue is what that
/// rounding missed. No result depends on the pivot or the scale, so they need no gradient at any order.
struct Moments {
  /// Unless it `centres`, the mean is taken to be 0.
  Moments(const Variable& x, const ir::Integers& axes, double eps, bool centres = true) {
    if (centres) {
      const Variable first = first_along(stop_gradient(x), axes);
      const Variable shares = (stop_gradient(x) - first) * share_of_each(x, axes);
      const Variable offset = total(shares, axes);
      const Variable spread = total(abs(shares), axes);
      pivot = where(isfinite(spread), first + offset, 0);
      scale = unit_scale(spread, std::sqrt(eps));
      deviations = (x - pivot) * scale;
      residue = average(deviations, axes);
      const Variable excess = average(square(deviations), axes) - square(residue);
      scaled_variance = where(excess < 0, 0, excess);
    } else {
      scale = unit_scale(mean_magnitude(x, axes), std::sqrt(eps));
      deviations = x * scale;
      scaled_variance = average(square(deviations), axes);
    }
    inverse = reciprocal(sqrt(scaled_variance + square(scale * std::sqrt(eps))));
  }

  Variable mean() const { return pivot + residue / scale; }
  Variable variance() const { return scaled_variance / scale / scale; }

  /// With a weight and a bias for each channel, or none. The whole array takes only a product and a sum.
  Variable standardised(const Variable& weight = {}, const Variable& bias = {}) const {
    const Variable factor = times(inverse, weight);
    return plus(deviations * factor, residue.valid() ? plus(-residue * factor, bias) : bias);
  }

  Variable pivot, scale;
  Variable deviations, residue, scaled_variance, inverse;  // All at that scale.
};

void require_channel_weights(const Variable& x, const Variable& weight, const Variable& bias) {
  internal::require_float("the input", x);
  internal::require_rank("the input", x, 2, kMaxRank, "[batch, channels, ...]");
  allow_weight("the weight", weight, x, {x.shape()[1]});
  allow_weight("the bias", bias, x, {x.shape()[1]});
}

/// The last axes of `x`, which must have these sizes.
ir::Integers normalized_axes(const Variable& x, const Shape& normalized_shape) {
  internal::require_float("the input", x);
  const int first = x.rank() - static_cast<int>(normalized_shape.size());
  require(!normalized_shape.empty(), "normalized_shape must have at least one size.");
  require(first >= 0 && ir::compatible({x.dtype(), Shape(x.shape().begin() + first, x.shape().end())},
                                       {x.dtype(), normalized_shape}),
          "the shape of the input {} does not end in normalized_shape, {}.", internal::type_name(x),
          to_string(normalized_shape));
  return axis_range(first, x.rank());
}

/// `x`, with the checks that only a run can make: that each of the weights spans its axes from `first` on.
Variable fitted(Variable x, int first, const Variables& weights) {
  for (const Variable& weight : weights) {
    if (weight.valid()) x = internal::with_sizes(x, first, weight.sizes(), "the input must fit the weights");
  }
  return x;
}

/// Layer or RMS norm, which differ in whether they centre the rows and add a bias. Each is a call of graph/calls.h
/// whose gradient is another. Higher orders come from the body of that.
struct RowNorm {
  /// Any of the `weights` may be left out.
  Variable build(const std::string& name, const Variable& x, const Variables& weights) const {
    const Program program = x.program();
    Variables arguments = {fitted(x, static_cast<int>(axes[0]), weights)};
    const Sizes sizes = arguments[0].sizes();
    for (const Variable& weight : weights) {
      const Variable neutral =
          weight.valid() ? Variable() : as_float(program, arguments.size() == 1 ? 1 : 0, x.dtype());
      arguments.push_back(weight.valid() ? weight
                                         : full(program, Sizes(sizes.begin() + axes[0], sizes.end()), neutral));
    }
    const ir::Attributes attributes = {{"eps", Array::scalar(eps)}};
    const auto body = [&](const Variables& inside) {
      const Variable weighted = Moments(inside[0], axes, eps, centres).standardised() * inside[1];
      return Variables{centres ? weighted + inside[2] : weighted};
    };
    const auto backward_body = [&](const Variables& inside) { return backward(inside[0], inside[1], inside[2]); };
    const auto gradient = [&](const Variables& inside, const Variables& /*outputs*/, const Variables& gradients) {
      return ir::call(program, name + "_backward", backward_body, {inside[0], gradients[0], inside[1]},
                      {.attributes = attributes});
    };
    return ir::call(program, name, body, arguments, {.gradient = gradient, .attributes = attributes}).front();
  }

  Variables backward(const Variable& x, const Variable& gradient, const Variable& weight) const {
    const Moments moments(x, axes, eps, centres);
    const Variable standardised = moments.standardised();
    const Variable weighted = gradient * weight;
    const Variable centred = centres ? weighted - average(weighted, axes) : weighted;
    const auto over_rows = [&](const Variable& terms) {
      return axes[0] == 0 ? terms : sum(terms, {.axis = axis_range(0, static_cast<int>(axes[0]))});
    };
    Variables gradients = {
        (centred - standardised * average(weighted * standardised, axes)) * (moments.inverse * moments.scale),
        over_rows(gradient * standardised)};
    if (centres) gradients.push_back(over_rows(gradient));
    return gradients;
  }

  ir::Integers axes;
  double eps;
  bool centres;
};

/// Batch or instance norm: they differ only in whether the statistics span axis 0.
struct ChannelNorm {
  Variable build(const std::string& name, const Variable& x, const Variable& weight, const Variable& bias) const {
    require_channel_weights(x, weight, bias);
    require_statistics(x);
    const Variable result = composite(
        name, {fitted(x, 1, {weight, bias, running_mean, running_var}), weight, bias}, [&](const Variables& inside) {
          const auto from_input = [&] { return with_input_statistics(inside[0], inside[1], inside[2]); };
          const auto from_running = [&] { return with_running_statistics(inside[0], inside[1], inside[2]); };
          if (!running_mean.valid()) return from_input();
          if (!options.training) return from_running();
          return either(internal::is_training(x.program()), from_input, from_running);
        });
    if (options.training && running_mean.valid()) {  // Weight decay would otherwise eat into them.
      running_mean.set_trainable(false);
      running_var.set_trainable(false);
    }
    return result;
  }

  void require_statistics(const Variable& x) const {
    require_eps(options.eps);
    require(running_mean.valid() == running_var.valid(), "give both running_mean and running_var, or neither.");
    require(running_mean.valid() || options.training,
            "there are no statistics to use. Give running_mean and running_var, or set {}.", flag);
    allow_weight("running_mean", running_mean, x, {x.shape()[1]});
    allow_weight("running_var", running_var, x, {x.shape()[1]});
    if (!options.training || !running_mean.valid()) return;
    require(running_mean.is_parameter() && running_var.is_parameter() && !running_mean.is(running_var),
            "running_mean and running_var must be two parameters, so that they can be updated.");
  }

  Variable with_running_statistics(const Variable& x, const Variable& weight, const Variable& bias) const {
    const Variable factor = times(reciprocal(sqrt(at_least_float32(running_var) + options.eps)), weight);
    return plus((x - along(running_mean, 1, x.rank())) * along(factor, 1, x.rank()), along(bias, 1, x.rank()));
  }

  Variable with_input_statistics(const Variable& x, const Variable& weight, const Variable& bias) const {
    const Size count = count_along(x, axes);
    const std::string too_few = "each statistic would be taken over one value, which has no variance.";
    require(count.known() != 1, "{} The input is {}.", too_few, internal::type_name(x));
    Moments moments(x, axes, options.eps);
    if (!count.known()) moments.inverse = check(moments.inverse, count.scalar() != 1, too_few);
    if (running_mean.valid()) {
      const Variable samples = as_float(x.program(), Size::max(count, 2), x.dtype());
      const Variable variance =
          count.known() ? moments.variance() : check(moments.variance(), count.scalar() != 1, too_few);
      track(running_mean, moments.mean(), x);
      track(running_var, variance * (samples / (samples - 1)), x);
    }
    return moments.standardised(along(weight, 1, x.rank()), along(bias, 1, x.rank()));
  }

  /// Moves a running statistic towards a new one, unless `x` is empty.
  void track(const Variable& running, const Variable& statistic, const Variable& x) const {
    const Variable observed = reshape(average(statistic, {0}), running.sizes());
    const Variable moved =
        cast(at_least_float32(running) * (1 - options.momentum) + observed * options.momentum, running.dtype());
    const Size elements = count_along(x, axis_range(0, x.rank()));
    if (elements.known() == 0) return;
    assign_statistic(running, stop_gradient(elements.known() ? moved : where(elements.scalar() > 0, moved, running)));
  }

  ir::Integers axes;
  Variable running_mean, running_var;
  BatchNormOptions options;
  std::string_view flag;  // What the user calls `options.training`.
};

}  // namespace

Variable batch_norm(const Input& x, const Variable& running_mean, const Variable& running_var, const Variable& weight,
                    const Variable& bias, const BatchNormOptions& options) {
  const ir::Site site("batch_norm", x.location);
  ir::Integers axes = axis_range(0, x.rank());
  std::erase(axes, 1);
  return ChannelNorm{axes, running_mean, running_var, options, "training"}.build("batch_norm", x, weight, bias);
}

Variable instance_norm(const Input& x, const Variable& running_mean, const Variable& running_var,
                       const Variable& weight, const Variable& bias, const InstanceNormOptions& options) {
  const ir::Site site("instance_norm", x.location);
  internal::require_rank("the input", x, 3, kMaxRank, "[batch, channels, spatial...]");
  const BatchNormOptions shared{.training = options.use_input_stats, .momentum = options.momentum, .eps = options.eps};
  const ChannelNorm norm{axis_range(2, x.rank()), running_mean, running_var, shared, "use_input_stats"};
  return norm.build("instance_norm", x, weight, bias);
}

Variable layer_norm(const Input& x, const Shape& normalized_shape, const Variable& weight, const Variable& bias,
                    const NormOptions& options) {
  const ir::Site site("layer_norm", x.location);
  const ir::Integers axes = normalized_axes(x, normalized_shape);
  allow_weight("the weight", weight, x, normalized_shape);
  allow_weight("the bias", bias, x, normalized_shape);
  require_eps(options.eps);
  return RowNorm{axes, options.eps, true}.build("layer_norm", x, {weight, bias});
}

Variable group_norm(const Input& x, int64_t num_groups, const Variable& weight, const Variable& bias,
                    const NormOptions& options) {
  const ir::Site site("group_norm", x.location);
  require_channel_weights(x, weight, bias);
  require_eps(options.eps);
  require(num_groups >= 1 && (x.shape()[1] == kUnknown || x.shape()[1] % num_groups == 0),
          "the channels of the input {} do not divide into {} groups.", internal::type_name(x), num_groups);
  return composite("group_norm", {x, weight, bias}, [&](const Variables& inside) {
    const Variable& input = inside[0];
    const Size channels = input.size(1) / num_groups;
    const Size places = count_along(input, axis_range(2, input.rank()));
    const auto grouped = [&](const Variable& vector) {
      return vector.valid() ? reshape(vector, {num_groups, channels, 1}) : vector;
    };
    const Moments moments(reshape(input, {input.size(0), num_groups, channels, places}), {2, 3}, options.eps);
    return reshape(moments.standardised(grouped(inside[1]), grouped(inside[2])), input.sizes());
  });
}

Variable rms_norm(const Input& x, const Shape& normalized_shape, const Variable& weight,
                  const RmsNormOptions& options) {
  const ir::Site site("rms_norm", x.location);
  const ir::Integers axes = normalized_axes(x, normalized_shape);
  allow_weight("the weight", weight, x, normalized_shape);
  const double eps = options.eps.value_or(ir::dispatch_float(
      ir::widened(x.dtype()), []<typename T>(T) -> double { return std::numeric_limits<T>::epsilon(); }));
  require_eps(eps);
  return RowNorm{axes, eps, false}.build("rms_norm", x, {weight});
}

Variable normalize(const Input& x, const NormalizeOptions& options) {
  const ir::Site site("normalize", x.location);
  internal::require_float("the input", x);
  require_eps(options.eps);
  return composite("normalize", {x}, [&](const Variables& inside) {
    // The norm itself, and the powers of it that derivatives divide by, could leave the type's range. One of order 0
    // counts, and does not scale; one below that follows the least magnitude.
    const Variable scale = options.p > 0
                               ? unit_scale(mean_magnitude(inside[0], options.axis.resolve(x.rank())), options.eps)
                               : ir::scalar(x.program(), 1, inside[0].dtype());
    const Variable scaled = inside[0] * scale;
    const Variable norm = linalg::vector_norm(scaled, {.axis = options.axis, .keepdims = true, .ord = options.p});
    return scaled * reciprocal(clip(norm, {.min = scale * options.eps}));
  });
}

Variable cosine_similarity(const Input& x1, const Variable& x2, const CosineSimilarityOptions& options) {
  const ir::Site site("cosine_similarity", x1.location);
  internal::require_float("x1", x1);
  internal::require_float("x2", x2);
  return composite("cosine_similarity", {x1, x2}, [&](const Variables& inside) {
    const Variables both = broadcast_arrays(inside);
    const NormalizeOptions unit{.axis = options.axis, .eps = options.eps};
    return sum(normalize(both[0], unit) * normalize(both[1], unit), {.axis = options.axis});
  });
}

}  // namespace refluent::nn
