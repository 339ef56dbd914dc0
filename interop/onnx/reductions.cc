// Reductions, running totals and losses.
#include "interop/onnx/node.h"
#include "nn/losses.h"
#include "nn/softmax.h"

namespace refluent::importers::onnx {
namespace {

/// The axes of one Reduce op, which may be fed. Each method but `finish` keeps them, with size 1.
class Reducer {
 public:
  explicit Reducer(const Node& n) : node_(n), listed_(n.sizes(1, "axes")), known_(all_known(listed_)) {
    if (listed_.empty() && !n.flag("noop_with_empty_axes")) known_ = axis_range(0, n[0].rank());
    if (!known_) flags_ = axis_flags(n.program, listed_, n[0].rank());
  }

  Variable sum(const Variable& x) const {
    return apply(x, [](const Variable& y, const Integers& axes) { return refluent::sum(y, {axes, true, y.dtype()}); });
  }

  Variable product(const Variable& x) const {
    return apply(x, [](const Variable& y, const Integers& axes) { return prod(y, {axes, true, y.dtype()}); });
  }

  Variable norm(const Variable& x) const {
    return apply(known_ && !known_->empty() ? x : abs(x),
                 [](const Variable& y, const Integers& axes) { return linalg::vector_norm(y, {axes, true}); });
  }

  Variable mean(const Variable& x) const {
    if (is_float(x.dtype())) {
      return apply(x, [](const Variable& y, const Integers& axes) { return refluent::mean(y, {axes, true}); });
    }
    const Size count = known_ ? ops::product(ops::sizes_along(x, *known_)) : Size(prod(where(flags_, shape(x), 1)));
    return truncating_divide(sum(x), as_scalar(count, x));
  }

  /// Of no elements, it is the type's least or greatest value.
  Variable extremum(const Variable& x, bool greatest) const {
    return apply(x, [&](Variable y, const Integers& axes) {
      for (const int64_t axis : Axes(axes).resolve(y.rank())) {
        if (y.shape()[axis] != 0) continue;
        const double limit = greatest ? -kInfinity : kInfinity;
        Sizes sizes = y.sizes();
        sizes[axis] = 1;
        const Array value =
            y.dtype() == DType::kBool ? Array::scalar(!greatest) : Array::scalar(limit).astype(y.dtype());
        y = broadcast_to(node_.program.constant(value), sizes);
      }
      return (greatest ? max : min)(y, {axes, true});
    });
  }

  Variable finish(const Variable& reduced) const {
    Variable result = cast(reduced, node_[0].dtype());
    if (node_.flag("keepdims", true)) return result;
    return known_ ? squeeze(result, *known_) : without_axes(node_.facts, result, flags_, std::ssize(listed_));
  }

 private:
  Variable apply(Variable x, const std::function<Variable(const Variable&, const Integers&)>& reduce) const {
    if (known_) return known_->empty() ? x : reduce(x, *known_);
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      x = either(index(flags_, {axis}), [&] { return reduce(x, {axis}); }, [&] { return x; });
    }
    return x;
  }

  const Node& node_;
  Sizes listed_;
  std::optional<Integers> known_;
  Variable flags_;
};

template <Variable (*kFunction)(const Reducer&, const Variable&)>
Variable reduce(const Node& n) {
  const Reducer reducer(n);
  return reducer.finish(kFunction(reducer, n[0]));
}

Variable l1(const Reducer& r, const Variable& x) { return r.sum(abs(x)); }
Variable l2(const Reducer& r, const Variable& x) { return r.norm(ops::to_float(x)); }
Variable log_sum(const Reducer& r, const Variable& x) { return log(r.sum(x)); }
Variable greatest(const Reducer& r, const Variable& x) { return r.extremum(x, true); }
Variable least(const Reducer& r, const Variable& x) { return r.extremum(x, false); }
Variable average(const Reducer& r, const Variable& x) { return r.mean(x); }
Variable product(const Reducer& r, const Variable& x) { return r.product(x); }
Variable total(const Reducer& r, const Variable& x) { return r.sum(x); }
Variable sum_square(const Reducer& r, const Variable& x) { return r.sum(square(x)); }

Variable log_sum_exp(const Reducer& r, const Variable& x) {
  const Variable peak = stop_gradient(r.extremum(x, true));
  const Variable shift = where(isfinite(peak), peak, 0);
  return log(r.sum(exp(x - shift))) + shift;
}

Variable running(const Node& n, bool multiplies) {
  return on_axis(n.size(1), n[0].rank(), n[0].rank(),
                 [&](int axis) { return accumulated(n[0], axis, multiplies, n.flag("exclusive"), n.flag("reverse")); });
}

/// Before opset 13, these ops join every axis from theirs on.
Variable normalized(const Node& n, Variable (*function)(const Input&, int64_t)) {
  const int axis = n.axis(n.op.opset < 13 ? 1 : -1);
  if (n.op.opset >= 13 || axis == n[0].rank() - 1) return function(n[0], axis);
  return reshape(function(ops::merged(n[0], axis, n[0].rank()), axis), n[0].sizes());
}

Variable hardmax(const Input& x, int64_t axis) {
  const Variable places = along(arange(x.program(), x.size(axis)), axis, x.rank());
  return cast(places == argmax(x, {static_cast<int>(axis), true}), x.dtype());
}

Variable likelihood_loss(const Node& n, const Variable& logs) {
  using enum nn::Reduction;
  const std::string reduction = n.text("reduction", "mean");
  return nn::nll_loss(logs, n[1],
                      {.weight = n.maybe(2),
                       .ignore_index = n.integer("ignore_index", std::numeric_limits<int64_t>::min()),
                       .reduction = reduction == "none"  ? kNone
                                    : reduction == "sum" ? kSum
                                                         : kMean});
}

Variables cross_entropy(const Node& n) {
  const Variable logs = nn::log_softmax(n[0], 1);
  return {likelihood_loss(n, logs), logs};
}

constexpr const char* kReduce = "axes keepdims noop_with_empty_axes";
constexpr const char* kLoss = "ignore_index reduction=none|sum|mean";

constexpr Rule<Node> kRules[] = {
    {"CumProd", "exclusive reverse", [](const Node& n) { return running(n, true); }},
    {"CumSum", "exclusive reverse", [](const Node& n) { return running(n, false); }},
    {"Hardmax", "axis", [](const Node& n) { return normalized(n, hardmax); }},
    {"LogSoftmax", "axis", [](const Node& n) { return normalized(n, nn::log_softmax); }},
    {"NegativeLogLikelihoodLoss", kLoss, [](const Node& n) { return likelihood_loss(n, n[0]); }},
    {"ReduceL1", kReduce, reduce<l1>},
    {"ReduceL2", kReduce, reduce<l2>},
    {"ReduceLogSum", kReduce, reduce<log_sum>},
    {"ReduceLogSumExp", kReduce, reduce<log_sum_exp>},
    {"ReduceMax", kReduce, reduce<greatest>},
    {"ReduceMean", kReduce, reduce<average>},
    {"ReduceMin", kReduce, reduce<least>},
    {"ReduceProd", kReduce, reduce<product>},
    {"ReduceSum", kReduce, reduce<total>},
    {"ReduceSumSquare", kReduce, reduce<sum_square>},
    {"Softmax", "axis", [](const Node& n) { return normalized(n, nn::softmax); }},
    {"SoftmaxCrossEntropyLoss", kLoss, cross_entropy},
};

}  // namespace

Table reduction_rules() { return kRules; }

}  // namespace refluent::importers::onnx
