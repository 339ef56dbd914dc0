#include "interop/norms.h"

#include <algorithm>

#include "interop/lowering.h"
#include "nn/normalization.h"

namespace refluent::importers {
namespace {

Variable like(const Variable& x, const Variable& weight) { return weight.valid() ? cast(weight, x.dtype()) : weight; }

Shape last_sizes(const Variable& x, int first) { return {x.shape().begin() + first, x.shape().end()}; }

/// Whether `weight` is left out, or is sure to need no broadcasting along the axes from `first` on.
bool spans(const Variable& weight, const Variable& x, int first) {
  if (!weight.valid()) return true;
  const auto matches = [](int64_t own, int64_t wanted) { return wanted == kUnknown ? own > 1 : own == wanted; };
  return weight.dtype() == x.dtype() && std::ranges::equal(weight.shape(), last_sizes(x, first), matches);
}

}  // namespace

Variable batch_normalized(const Variable& x, const Variable& weight, const Variable& bias, const Variable& mean,
                          const Variable& variance, double epsilon) {
  return nn::batch_norm(x, like(x, mean), like(x, variance), like(x, weight), like(x, bias),
                        {.training = !mean.valid(), .eps = epsilon});
}

Variable instance_normalized(const Variable& x, const Variable& weight, const Variable& bias, double epsilon) {
  require(x.rank() >= 3, "the input must be [batch, channels, spatial...]");
  // A model may have planes of one pixel, which `instance_norm` takes for a mistake.
  if (std::ranges::max(last_sizes(x, 2)) <= 1) return affine(layer_normalized(x, 2, {}, {}, epsilon), weight, bias, 1);
  return nn::instance_norm(x, {}, {}, like(x, weight), like(x, bias), {.eps = epsilon});
}

Variable group_normalized(const Variable& x, int64_t groups, const Variable& weight, const Variable& bias,
                          double epsilon) {
  return nn::group_norm(x, groups, like(x, weight), like(x, bias), {.eps = epsilon});
}

Variable layer_normalized(const Variable& x, int first, const Variable& weight, const Variable& bias, double epsilon) {
  if (!spans(weight, x, first) || !spans(bias, x, first)) {
    return affine(nn::layer_norm(x, last_sizes(x, first), {}, {}, {.eps = epsilon}), weight, bias);
  }
  return nn::layer_norm(x, last_sizes(x, first), weight, bias, {.eps = epsilon});
}

Variable rms_normalized(const Variable& x, int first, const Variable& weight, double epsilon) {
  if (!spans(weight, x, first)) return nn::rms_norm(x, last_sizes(x, first), {}, {.eps = epsilon}) * weight;
  return nn::rms_norm(x, last_sizes(x, first), weight, {.eps = epsilon});
}

}  // namespace refluent::importers
