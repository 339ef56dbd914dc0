#include "nn/softmax.h"

#include <limits>

#include "control_flow/call.h"
#include "nn/arguments.h"
#include "nn/building.h"
#include "nn/masked_softmax.h"
#include "ops/elementwise.h"
#include "ops/reduction.h"

namespace refluent::nn {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// Reductions along one axis that keep it.
struct Rows {
  Variable total(const Variable& x) const { return sum(x, {.axis = axis, .keepdims = true}); }

  /// The shift that keeps exp from overflowing. No result depends on it, so it needs no gradient.
  Variable peak(const Variable& x) const {
    const Variable fixed = stop_gradient(x);
    const auto of_rows = [&] { return max(fixed, {.axis = axis, .keepdims = true}); };
    const auto of_empty_rows = [&] { return total(fixed); };
    const Size size = x.size(axis);
    if (!size.known()) return either(size.scalar() > 0, of_rows, of_empty_rows);
    return size.known() == 0 ? of_empty_rows() : of_rows();
  }

  int axis;
};

using Forward = Variable (*)(const Rows& rows, const Variable& x);

struct Backward {
  const char* name;
  Variable (*body)(const Rows& rows, const Variable& y, const Variable& gradient);
};

/// A call of graph/calls.h whose gradient is another, which needs only the result. Higher orders come from its body.
Variable along_rows(const std::string& name, const Variable& x, int64_t axis, Forward forward, Backward backward) {
  internal::require_float("the input", x);
  const Rows rows{ir::normalize_axis(axis, x.rank())};
  const ir::Attributes attributes = {{"axis", rows.axis}};
  const auto body = [&](const Variables& inside) { return Variables{forward(rows, inside[0])}; };
  const auto backward_body = [&](const Variables& inside) {
    return Variables{backward.body(rows, inside[0], inside[1])};
  };
  const auto gradient = [&](const Variables& /*arguments*/, const Variables& outputs, const Variables& gradients) {
    return ir::call(x.program(), backward.name, backward_body, {outputs[0], gradients[0]}, {.attributes = attributes});
  };
  return ir::call(x.program(), name, body, {x}, {.gradient = gradient, .attributes = attributes}).front();
}

Variable softmax_gradient(const Rows& rows, const Variable& y, const Variable& gradient) {
  return y * (gradient - rows.total(gradient * y));
}

}  // namespace

Variable softmax(const Input& x, int64_t axis) {
  const ir::Site site("softmax", x.location);
  const auto forward = [](const Rows& rows, const Variable& scores) {
    const Variable weights = exp(scores - rows.peak(scores));
    return weights * reciprocal(rows.total(weights));
  };
  return along_rows("softmax", x, axis, forward, {"softmax_backward", softmax_gradient});
}

Variable internal::masked_softmax(const Variable& x, int64_t axis) {
  const auto forward = [](const Rows& rows, const Variable& scores) {
    const Variable peak = rows.peak(scores);
    const Variable hidden = peak == kMinusInfinity;
    const Variable weights = exp(scores - where(hidden, 0, peak));
    return weights * where(hidden, 0, reciprocal(rows.total(weights)));
  };
  return along_rows("masked_softmax", x, axis, forward, {"softmax_backward", softmax_gradient});
}

Variable log_softmax(const Input& x, int64_t axis) {
  const ir::Site site("log_softmax", x.location);
  const auto forward = [](const Rows& rows, const Variable& scores) {
    const Variable shifted = scores - rows.peak(scores);
    return shifted - log(rows.total(exp(shifted)));
  };
  const auto backward = [](const Rows& rows, const Variable& y, const Variable& gradient) {
    return gradient - exp(y) * rows.total(gradient);
  };
  return along_rows("log_softmax", x, axis, forward, {"log_softmax_backward", backward});
}

}  // namespace refluent::nn
