// Finds the layers that ONNX has ops for, by what they compute. The nodes of their parts are dropped if nothing else
// reads them.
#include <cmath>
#include <numbers>

#include "interop/export/translation.h"
#include "passes/simplify.h"

namespace refluent::exporters {
namespace {

using enum ir::OpKind;
using ir::Op;
using ir::Value;
using passes::number_in;

const Op* maker(const Value* value, ir::OpKind kind) {
  return value->op != nullptr && value->op->kind == kind ? value->op : nullptr;
}

// Whether every element is the number, as nearly as the value's type can hold it.
bool holds(const Value* value, double number) {
  return number_in(value) == Array::scalar(number).astype(value->type.dtype).item<double>();
}

// The vector, if the value is one with an element for each channel of `x`, shaped to broadcast against it.
const Value* per_channel(const Value* value, const Value* x) {
  const int rank = x->type.rank();
  if (rank < 2 || x->type.shape[1] == kUnknown) return nullptr;
  Shape expected(rank - 1, 1);
  expected[0] = x->type.shape[1];
  if (value->type.rank() == rank) expected.insert(expected.begin(), 1);
  if (value->type.shape != expected) return nullptr;
  if (const Op* reshaped = maker(value, kReshape)) value = reshaped->inputs[0];
  return value->type.shape == Shape{x->type.shape[1]} ? value : nullptr;
}

class Layers {
 public:
  explicit Layers(const Operation& operation) : op_(operation.op), values_(operation.values) {}

  Tensor fused() const {
    const std::string& name = op_.attributes.text("name");
    const Shaped& x = input(op_, 0);
    if (name == "layer_norm") {
      return node("LayerNormalization", {x, input(op_, 1), input(op_, 2)},
                  {{"axis", x.rank() - input(op_, 1).rank()}, {"epsilon", op_.attributes.array("eps").item<float>()}});
    }
    const int64_t axis = op_.attributes.integer("axis");
    const Tensor result = node(name == "log_softmax" ? "LogSoftmax" : "Softmax", {x}, {{"axis", axis}});
    return name == "masked_softmax" ? where(reduce("ReduceMin", equal(x, -kInfinity), {axis}), 0, result) : result;
  }

  Tensor with_bias() const {
    const Value* product = op_.inputs[0];
    const Value* bias = per_channel(op_.inputs[1], product);
    if (bias == nullptr || product->op == nullptr || values_.uses.count(product) > 1) return {};
    const Op& op = *product->op;
    if (op.kind == kConv) return node("Conv", {input(op, 0), input(op, 1), values_[bias]}, window_of(op));
    if (op.kind == kMultiply) return batch_norm(op, values_[bias]);
    if (op.kind != kMatmul || product->type.rank() != 2 || !(input(op, 0).sizes[1].number > 0)) return {};
    const Op* transposed = maker(op.inputs[1], kPermute);
    if (transposed == nullptr || transposed->attributes.integers("axes")[0] == 0) {
      return node("Gemm", {input(op, 0), input(op, 1), values_[bias]});
    }
    return node("Gemm", {input(op, 0), input(*transposed, 0), values_[bias]}, {{"transB", 1}});
  }

  // (x - mean) * (1 / sqrt(variance + eps) * weight). Its eps is a float32.
  Tensor batch_norm(const Op& scaled, const Term& bias) const {
    const Op* centred = maker(scaled.inputs[0], kSubtract);
    if (centred == nullptr || scaled.output()->type.dtype != DType::kFloat32) return {};
    const Value* x = centred->inputs[0];
    const Value* mean = per_channel(centred->inputs[1], x);
    const Value* factor = per_channel(scaled.inputs[1], x);
    if (mean == nullptr || factor == nullptr) return {};
    const Op* weighted = maker(factor, kMultiply);
    const Op* inverse = maker(weighted != nullptr ? weighted->inputs[0] : factor, kDivide);
    const Op* root = inverse != nullptr && holds(inverse->inputs[0], 1) ? maker(inverse->inputs[1], kSqrt) : nullptr;
    const Op* sum = root != nullptr ? maker(root->inputs[0], kAdd) : nullptr;
    if (sum == nullptr || !number_in(sum->inputs[1]) || sum->inputs[0]->type != mean->type) return {};
    if (weighted != nullptr && weighted->inputs[1]->type != mean->type) return {};
    const auto vector = [&](const Term& term) {
      return term.tensor.valid() ? term.tensor : expand(term.like(values_[x]), values_[mean].sizes);
    };
    return node("BatchNormalization",
                {values_[x], weighted != nullptr ? Tensor(input(*weighted, 1)) : vector(1), vector(bias), values_[mean],
                 input(*sum, 0)},
                {{"epsilon", static_cast<float>(*number_in(sum->inputs[1]))}});
  }

  // maximum(x, least) * (erfc(-x / sqrt(2)) / 2), in the form with Erf that runtimes know.
  Tensor gelu() const {
    const Op* clamped = maker(op_.inputs[0], kMaximum);
    const Op* halved = maker(op_.inputs[1], kMultiply);
    const Op* tail = halved != nullptr && holds(halved->inputs[1], 0.5) ? maker(halved->inputs[0], kErfc) : nullptr;
    const Op* scaled = tail != nullptr ? maker(tail->inputs[0], kMultiply) : nullptr;
    if (clamped == nullptr || scaled == nullptr || scaled->inputs[0] != clamped->inputs[0]) return {};
    const bool is_gelu = holds(scaled->inputs[1], -std::numbers::sqrt2 / 2) &&
                         number_in(clamped->inputs[1]).value_or(0) <= -30 &&
                         scaled->inputs[0]->type == op_.output()->type;
    const Tensor& x = input(op_, 0);
    return is_gelu && x.dtype == DType::kFloat32 ? x * (node("Erf", {x / std::numbers::sqrt2}) + 1) * 0.5 : Tensor();
  }

  // What a gather from the flattened planes finds at the windows' maxima.
  Tensor max_pool() const {
    const Op* windows = maker(op_.inputs[1], kWindowArgMax);
    if (windows == nullptr || op_.attributes.integer("axis") != 2 || op_.attributes.integer("batch") != 2) return {};
    const Value* planes = op_.inputs[0];
    const Value* x = windows->inputs[0];
    const Op* flattened = maker(planes, kReshape);
    const bool is_same = planes == x || (flattened != nullptr && flattened->inputs[0] == x);
    const ir::Integers& extent = windows->attributes.integers("extent");
    if (!is_same || planes->type.rank() != 3 || !pads_less_than(*windows, extent)) return {};
    Attributes attributes = window_of(*windows);
    attributes["kernel_shape"] = extent;
    return node("MaxPool", {values_[x]}, attributes);
  }

  // A convolution of each channel by itself, with equal taps that sum to 1.
  Tensor average_pool() const {
    const ir::Type& filter = op_.inputs[1]->type;
    if (!filter.is_static() || filter.shape[0] != op_.attributes.integer("groups") || filter.shape[1] != 1) return {};
    const ir::Integers extent(filter.shape.begin() + 2, filter.shape.end());
    const bool is_dense = op_.attributes.integers("dilations") == ir::Integers(extent.size(), 1);
    if (!is_dense || !pads_less_than(op_, extent)) return {};
    if (!holds(op_.inputs[1], 1 / static_cast<double>(element_count(extent)))) return {};
    return node("AveragePool", {input(op_, 0)},
                {{"kernel_shape", extent},
                 {"strides", op_.attributes.integers("strides")},
                 {"pads", op_.attributes.integers("padding")},
                 {"count_include_pad", 1}});
  }

 private:
  const Shaped& input(const Op& op, size_t i) const { return values_[op.inputs[i]]; }

  const Op& op_;
  const Translation& values_;
};

}  // namespace

Tensor write_layer(const Operation& operation) {
  if (!is_float(operation.op.output()->type.dtype)) return {};
  const Layers layers(operation);
  switch (operation.op.kind) {
    case kFused:
      return layers.fused();
    case kAdd:
      return layers.with_bias();
    case kMultiply: {
      const Tensor gelu = layers.gelu();
      return gelu.valid() ? gelu : layers.batch_norm(operation.op, 0);
    }
    case kGather:
      return layers.max_pool();
    case kConv:
      return layers.average_pool();
    default:
      return {};
  }
}

}  // namespace refluent::exporters
