#include "nn/normalization.h"

#include <limits>

#include "nn/arguments.h"
#include "nn/building.h"
#include "ops/ops.h"

namespace refluent::nn {
namespace {

using internal::allow_weight;
using internal::as_float;
using internal::composite;
using internal::require;

void require_eps(double eps) { require(eps >= 0, "eps is {}, but must not be negative.", eps); }

/// A mean that keeps its axes. It is 0 for no elements, as a NaN would reach the weights' gradients.
Variable average(const Variable& x, const ir::Integers& axes) {
  const Variable count = as_float(x.program(), Size::max(count_along(x, axes), 1), x.dtype());
  return sum(x, {.axis = axes, .keepdims = true}) * reciprocal(count);
}

struct Moments {
  Moments(const Variable& x, const ir::Integers& axes)
      : mean(average(x, axes)), centred(x - mean), variance(average(square(centred), axes)) {}

  Variable mean, centred, variance;
};

/// A factor, so that the whole array is multiplied rather than divided.
Variable inverse_deviation(const Variable& variance, double eps) { return reciprocal(sqrt(variance + eps)); }

Variable times(const Variable& x, const Variable& weight) { return weight.valid() ? x * weight : x; }
Variable plus(const Variable& x, const Variable& bias) { return bias.valid() ? x + bias : x; }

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
    const Variable factor = times(inverse_deviation(running_var, options.eps), weight);
    return plus((x - along(running_mean, 1, x.rank())) * along(factor, 1, x.rank()), along(bias, 1, x.rank()));
  }

  Variable with_input_statistics(const Variable& x, const Variable& weight, const Variable& bias) const {
    const Size count = count_along(x, axes);
    const std::string too_few = "each statistic would be taken over one value, which has no variance.";
    require(count.known() != 1, "{} The input is {}.", too_few, internal::type_name(x));
    const Moments moments(x, axes);
    const Variable variance = count.known() ? moments.variance : check(moments.variance, count.scalar() != 1, too_few);
    if (running_mean.valid()) {
      const Variable samples = as_float(x.program(), Size::max(count, 2), x.dtype());
      track(running_mean, moments.mean, x);
      track(running_var, variance * (samples / (samples - 1)), x);
    }
    const Variable factor = times(inverse_deviation(variance, options.eps), along(weight, 1, x.rank()));
    return plus(moments.centred * factor, along(bias, 1, x.rank()));
  }

  /// Moves a running statistic towards a new one, unless `x` is empty.
  void track(const Variable& running, const Variable& statistic, const Variable& x) const {
    const Variable observed = reshape(average(statistic, {0}), running.sizes());
    const Variable moved = running * (1 - options.momentum) + observed * options.momentum;
    const Size elements = count_along(x, axis_range(0, x.rank()));
    if (elements.known() == 0) return;
    const Variable version =
        assign(running, stop_gradient(elements.known() ? moved : where(elements.scalar() > 0, moved, running)));
    ir::Access::value(version)->op->inputs[0]->op->attributes.set("statistic", 1);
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
  return composite(
      "layer_norm", {fitted(x, static_cast<int>(axes[0]), {weight, bias}), weight, bias}, [&](const Variables& inside) {
        const Moments moments(inside[0], axes);
        return plus(times(moments.centred * inverse_deviation(moments.variance, options.eps), inside[1]), inside[2]);
      });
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
    const Moments moments(reshape(input, {input.size(0), num_groups, channels, places}), {2, 3});
    const Variable factor = times(inverse_deviation(moments.variance, options.eps), grouped(inside[1]));
    return reshape(plus(moments.centred * factor, grouped(inside[2])), input.sizes());
  });
}

Variable rms_norm(const Input& x, const Shape& normalized_shape, const Variable& weight,
                  const RmsNormOptions& options) {
  const ir::Site site("rms_norm", x.location);
  const ir::Integers axes = normalized_axes(x, normalized_shape);
  allow_weight("the weight", weight, x, normalized_shape);
  const double eps = options.eps.value_or(x.dtype() == DType::kFloat32 ? std::numeric_limits<float>::epsilon()
                                                                       : std::numeric_limits<double>::epsilon());
  require_eps(eps);
  return composite("rms_norm", {fitted(x, static_cast<int>(axes[0]), {weight}), weight}, [&](const Variables& inside) {
    return times(inside[0] * inverse_deviation(average(square(inside[0]), axes), eps), inside[1]);
  });
}

Variable normalize(const Input& x, const NormalizeOptions& options) {
  const ir::Site site("normalize", x.location);
  internal::require_float("the input", x);
  require_eps(options.eps);
  return composite("normalize", {x}, [&](const Variables& inside) {
    const Variable norm = linalg::vector_norm(inside[0], {.axis = options.axis, .keepdims = true, .ord = options.p});
    return inside[0] * reciprocal(clip(norm, {.min = options.eps}));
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
