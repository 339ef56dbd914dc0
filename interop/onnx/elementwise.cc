// Arithmetic, logic, casts and activations.
#include "interop/onnx/node.h"
#include "nn/activations.h"
#include "nn/building.h"

namespace refluent::importers::onnx {
namespace {

template <Variable (*kFunction)(const Input&)>
Variable unary(const Node& n) {
  return kFunction(n[0]);
}

template <Variable (*kFunction)(const Operand&, const Operand&)>
Variable binary(const Node& n) {
  return kFunction(n[0], n[1]);
}

Variable combined(const Node& n, Variable (*function)(const Operand&, const Operand&)) {
  Variable result = n[0];
  for (size_t i = 1; i < n.inputs.size(); ++i) result = function(result, n[i]);
  return result;
}

Variable power(const Node& n) {
  const std::optional<Array> exponent = n.facts.constant(n[1]);
  if (exponent && exponent->size() == 1 && exponent->rank() <= n[0].rank() && exponent->item<double>() == 2) {
    return square(n[0]);
  }
  const DType dtype = is_float(n[1].dtype()) && !is_float(n[0].dtype()) ? DType::kFloat64 : n[0].dtype();
  return cast(pow(cast(n[0], dtype), cast(n[1], dtype)), n[0].dtype());
}

Variable clipped(const Node& n) {
  const auto bound = [&](size_t i, const char* name) -> std::optional<Operand> {
    if (n.given(i)) return n.scalar(i);
    return n.has(name) ? std::optional<Operand>(n.real(name)) : std::nullopt;
  };
  return clip(n[0], {.min = bound(1, "min"), .max = bound(2, "max")});
}

Variable is_infinite(const Node& n) {
  return isinf(n[0]) & where(n[0] > 0, n.flag("detect_positive", true), n.flag("detect_negative", true));
}

Variable shrink(const Node& n) {
  const double bias = n.real("bias", 0);
  const double limit = n.real("lambd", 0.5);
  return cast(where(n[0] < -limit, n[0] + bias, where(n[0] > limit, n[0] - bias, 0)), n[0].dtype());
}

Variable constant(const Node& n) {
  if (n.has("value_int")) return ir::scalar(n.program, n.integer("value_int"), DType::kInt64);
  if (n.has("value_ints")) return n.program.constant(Array::of(n.integers("value_ints")));
  if (n.has("value_floats")) return asarray(n.program, Array::of(n.reals("value_floats")), DType::kFloat32);
  return ir::scalar(n.program, n.real("value_float"), DType::kFloat32);
}

Variables dropout(const Node& n) {
  const Variable& x = n[0];
  const std::optional<Array> training = n.given(2) ? n.facts.constant(n[2]) : Array::scalar(false);
  if (training && !training->item<bool>()) {
    if (!n.wants(1)) return {x};
    return {x, ones_like(x, n.op.opset < 10 ? x.dtype() : DType::kBool)};
  }
  const Variable drops = nn::internal::is_training(n.program) & n.scalar(2);
  const Variable ratio = cast(n.program, n.given(1) ? Operand(n.scalar(1)) : Operand(0.5), x.dtype());
  const auto draw = [&] { return random::uniform(n.program, x.sizes()) >= ratio; };
  const Variable kept = either(drops, draw, [&] { return ones_like(x, DType::kBool); });
  return {either(drops, [&] { return where(kept, x / (1 - ratio), 0); }, [&] { return x; }), kept};
}

Variable cast_to(const Node& n) {
  const std::optional<formats::Encoding> narrow = narrow_integer(n.integer("to"));
  if (!narrow) return cast(n[0], element_type(n.integer("to")).value());
  const int64_t count = int64_t{1} << (8 * narrow->width);
  const int64_t least = narrow->kind == formats::Encoding::Kind::kSigned ? -count / 2 : 0;
  return cast(((cast(n[0], DType::kInt64) % count) - least) % count + least, DType::kInt32);
}

Variable uniform(const Node& n, const Sizes& sizes, DType dtype) {
  return random::uniform(n.program, sizes, {n.real("low", 0), n.real("high", 1), n.dtype("dtype", dtype)});
}

Variable normal(const Node& n, const Sizes& sizes, DType dtype) {
  return random::normal(n.program, sizes, {n.real("mean", 0), n.real("scale", 1), n.dtype("dtype", dtype)});
}

// `saturate` and `round_mode` concern only 8-bit floats, which are refused. Draws follow the program's seed, and
// not a node's.
constexpr Rule<Node> kRules[] = {
    {"Abs", "", unary<abs>},
    {"Acos", "", unary<acos>},
    {"Acosh", "", unary<acosh>},
    {"Add", "", binary<add>},
    {"And", "", binary<logical_and>},
    {"Asin", "", unary<asin>},
    {"Asinh", "", unary<asinh>},
    {"Atan", "", unary<atan>},
    {"Atanh", "", unary<atanh>},
    {"Bernoulli", "dtype seed",
     [](const Node& n) {
       return cast(random::uniform(n.program, n[0].sizes()) < n[0], n.dtype("dtype", n[0].dtype()));
     }},
    {"BitShift", "direction=LEFT|RIGHT",
     [](const Node& n) {
       return n.text("direction") == "LEFT" ? bitwise_left_shift(n[0], n[1]) : bitwise_right_shift(n[0], n[1]);
     }},
    {"BitwiseAnd", "", binary<bitwise_and>},
    {"BitwiseNot", "", unary<bitwise_invert>},
    {"BitwiseOr", "", binary<bitwise_or>},
    {"BitwiseXor", "", binary<bitwise_xor>},
    {"Cast", "to saturate round_mode", cast_to},
    {"CastLike", "saturate round_mode", [](const Node& n) { return cast(n[0], n[1].dtype()); }},
    {"Ceil", "", unary<ceil>},
    {"Celu", "alpha", [](const Node& n) { return nn::celu(n[0], n.real("alpha", 1)); }},
    {"Clip", "min max", clipped},
    {"Constant", "value value_float value_floats value_int value_ints", constant},
    {"Cos", "", unary<cos>},
    {"Cosh", "", unary<cosh>},
    {"Div", "", binary<truncating_divide>},
    {"Dropout", "ratio seed", dropout},
    {"Elu", "alpha", [](const Node& n) { return nn::elu(n[0], n.real("alpha", 1)); }},
    {"Equal", "", binary<equal>},
    {"Erf", "", unary<erf>},
    {"Exp", "", unary<exp>},
    {"Floor", "", unary<floor>},
    {"Gelu", "approximate=none|tanh",
     [](const Node& n) {
       return nn::gelu(n[0],
                       n.text("approximate", "none") == "tanh" ? nn::Approximation::kTanh : nn::Approximation::kNone);
     }},
    {"Greater", "", binary<greater>},
    {"GreaterOrEqual", "", binary<greater_equal>},
    {"HardSigmoid", "alpha beta",
     [](const Node& n) { return nn::hardtanh(n[0] * n.real("alpha", 0.2) + n.real("beta", 0.5), 0, 1); }},
    {"HardSwish", "", unary<nn::hardswish>},
    {"Identity", "", [](const Node& n) { return n[0]; }},
    {"IsInf", "detect_negative detect_positive", is_infinite},
    {"IsNaN", "", unary<isnan>},
    {"LeakyRelu", "alpha", [](const Node& n) { return nn::leaky_relu(n[0], n.real("alpha", 0.01)); }},
    {"Less", "", binary<less>},
    {"LessOrEqual", "", binary<less_equal>},
    {"Log", "", unary<log>},
    {"Max", "", [](const Node& n) { return combined(n, maximum); }},
    {"Mean", "", [](const Node& n) { return combined(n, add) / n.inputs.size(); }},
    {"Min", "", [](const Node& n) { return combined(n, minimum); }},
    {"Mish", "", unary<nn::mish>},
    {"Mod", "fmod", [](const Node& n) { return n.flag("fmod") ? truncating_remainder(n[0], n[1]) : n[0] % n[1]; }},
    {"Mul", "", binary<multiply>},
    {"Neg", "", unary<negative>},
    {"Not", "", unary<logical_not>},
    {"OptionalGetElement", "", [](const Node& n) { return n[0]; }},
    {"OptionalHasElement", "", [](const Node& n) { return ir::scalar(n.program, n.given(0), DType::kBool); }},
    {"Or", "", binary<logical_or>},
    {"PRelu", "", [](const Node& n) { return where(n[0] > 0, n[0], n[0] * n[1]); }},
    {"Pow", "", power},
    {"RandomNormal", "dtype mean scale seed shape",
     [](const Node& n) { return normal(n, as_sizes(n.integers("shape")), DType::kFloat32); }},
    {"RandomNormalLike", "dtype mean scale seed", [](const Node& n) { return normal(n, n[0].sizes(), n[0].dtype()); }},
    {"RandomUniform", "dtype high low seed shape",
     [](const Node& n) { return uniform(n, as_sizes(n.integers("shape")), DType::kFloat32); }},
    {"RandomUniformLike", "dtype high low seed", [](const Node& n) { return uniform(n, n[0].sizes(), n[0].dtype()); }},
    {"Reciprocal", "", unary<reciprocal>},
    {"Relu", "", unary<relu>},
    {"Round", "", unary<round>},
    {"Selu", "alpha gamma",
     [](const Node& n) { return nn::elu(n[0], n.real("alpha", 1.67326319)) * n.real("gamma", 1.05070102); }},
    {"Shrink", "bias lambd", shrink},
    {"Sigmoid", "", unary<sigmoid>},
    {"Sign", "", unary<sign>},
    {"Sin", "", unary<sin>},
    {"Sinh", "", unary<sinh>},
    {"Softplus", "", [](const Node& n) { return nn::softplus(n[0], {.threshold = kInfinity}); }},
    {"Softsign", "", unary<nn::softsign>},
    {"Sqrt", "", unary<sqrt>},
    {"Sub", "", binary<subtract>},
    {"Sum", "", [](const Node& n) { return combined(n, add); }},
    {"SwiGLU", "alpha", [](const Node& n) { return swish(n[0], n.real("alpha", 1)) * n[1]; }},
    {"Swish", "alpha", [](const Node& n) { return swish(n[0], n.real("alpha", 1)); }},
    {"Tan", "", unary<tan>},
    {"Tanh", "", unary<tanh>},
    {"ThresholdedRelu", "alpha", [](const Node& n) { return where(n[0] > n.real("alpha", 1), n[0], 0); }},
    {"Where", "", [](const Node& n) { return where(n[0], n[1], n[2]); }},
    {"Xor", "", binary<logical_xor>},
};

}  // namespace

Table elementwise_rules() { return kRules; }

}  // namespace refluent::importers::onnx
