#include "nn/softmax.h"

#include <limits>

#include "control_flow/call.h"
#include "nn/arguments.h"
#include "nn/building.h"
#include "nn/softmax_parts.h"
#include "ops/elementwise.h"
#include "ops/manipulation.h"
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
  Variable operator()(const Rows& rows, const Variable& y, const Variable& gradient) const {
    const auto whole = [&](const Variables& inside) { return Variables{body(rows, inside[0], inside[1])}; };
    return ir::call(y.program(), name, whole, {y, gradient}, {.attributes = {{"axis", rows.axis}}}).front();
  }

  const char* name;
  Variable (*body)(const Rows& rows, const Variable& y, const Variable& gradient);
};

/// A call of graph/calls.h whose gradient is another, which needs only the result. Higher orders come from its body.
Variable along_rows(const std::string& name, const Variable& x, int64_t axis, Forward forward, Backward backward) {
  internal::require_float("the input", x);
  const Rows rows{ir::normalize_axis(axis, x.rank())};
  const auto body = [&](const Variables& inside) { return Variables{forward(rows, inside[0])}; };
  const auto gradient = [&](const Variables& /*arguments*/, const Variables& outputs, const Variables& gradients) {
    return Variables{backward(rows, outputs[0], gradients[0])};
  };
  return ir::call(x.program(), name, body, {x}, {.gradient = gradient, .attributes = {{"axis", rows.axis}}}).front();
}

Variable softmax_gradient(const Rows& rows, const Variable& y, const Variable& gradient) {
  return y * (gradient - rows.total(gradient * y));
}

constexpr Backward kSoftmaxBackward = {"softmax_backward", softmax_gradient};

/// The softmax is weights * factor.
struct Parts {
  Parts(const Rows& rows, const Variable& scores, bool is_masked) : shift(rows.peak(scores)) {
    const Variable hidden = is_masked ? shift == kMinusInfinity : Variable();
    if (is_masked) shift = where(hidden, 0, shift);
    weights = exp(scores - shift);
    factor = reciprocal(rows.total(weights));
    if (is_masked) factor = where(hidden, 0, factor);
  }

  Variable shift, weights, factor;
};

template <bool kIsMasked>
Variable normalised(const Rows& rows, const Variable& scores) {
  const Parts parts(rows, scores, kIsMasked);
  return parts.weights * parts.factor;
}

}  // namespace

Variable softmax(const Input& x, int64_t axis) {
  const ir::Site site("softmax", x.location);
  return along_rows("softmax", x, axis, normalised<false>, kSoftmaxBackward);
}

Variable internal::masked_softmax(const Variable& x, int64_t axis) {
  return along_rows("masked_softmax", x, axis, normalised<true>, kSoftmaxBackward);
}

Variable internal::softmax_backward(const Variable& y, const Variable& gradient) {
  return kSoftmaxBackward({y.rank() - 1}, y, gradient);
}

Variable internal::softmax_statistics(const Variable& x, bool is_masked) {
  const Parts parts({x.rank() - 1}, x, is_masked);
  return concat({parts.shift, parts.factor}, -1);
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
