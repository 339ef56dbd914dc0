// Arithmetic, activations, reductions and products.
#include "interop/paddle/node.h"
#include "nn/activations.h"
#include "nn/softmax.h"
#include "ops/scaling.h"

namespace refluent::importers::paddle {
namespace {

template <Variable (*kFunction)(const Input&)>
Variable unary(const Node& n) {
  return kFunction(n.x());
}

/// The operand of lower rank starts at `axis` of the other.
template <Variable (*kFunction)(const Operand&, const Operand&)>
Variable binary(const Node& n) {
  Variable x = n.x();
  Variable y = n["Y"];
  const int64_t axis = n.integer("axis", -1);
  if (axis != -1 && x.rank() != y.rank()) {
    Variable& lower = x.rank() < y.rank() ? x : y;
    const int64_t spare = std::abs(x.rank() - y.rank()) - axis;
    require(axis >= 0 && spare >= -lower.rank(), "its axis is out of range");
    lower = spare >= 0 ? expand_dims(lower, axis_range(-spare, 0)) : squeeze(lower, axis_range(spare, 0));
  }
  return kFunction(x, y);
}

Variable floor_division(const Operand& a, const Operand& b) {
  const Variable quotient = floor_divide(a, b);
  return check(quotient, (quotient >= 0) | (a % b == 0), "versions of Paddle round a negative quotient differently");
}

/// A number in the type of `x`, to which Paddle truncates it.
Variable like(const Variable& x, const Operand& number) {
  return number.number ? asarray(x.program(), Array::scalar(ops::to_double(*number.number)), x.dtype())
                       : cast(number.variable, x.dtype());
}

Variable scale(const Node& n) {
  const Variable x = n.x();
  const bool scales = n.given("ScaleTensor") || n.real("scale", 1) != 1;
  const Variable factor = scales ? like(x, n.number("ScaleTensor", "scale", 1)) : Variable();
  const Variable bias = n.real("bias", 0) != 0 ? like(x, n.real("bias")) : Variable();
  return n.flag("bias_after_scale", true) ? affine(x, factor, bias) : affine(affine(x, {}, bias), factor, {});
}

Variable total(const Node& n) {
  Variable result;
  for (const Variable& x : n.list("X")) result = affine(x, {}, result);
  return result;
}

ReduceOptions reduced_axes(const Node& n) {
  const bool all = n.flag("reduce_all") || n.integers("dim").empty() || n.x().rank() == 0;
  return {all ? Axes() : Axes(n.integers("dim")), n.flag("keep_dim")};
}

template <Variable (*kFunction)(const Input&, const ReduceOptions&)>
Variable reduce(const Node& n) {
  return cast(kFunction(n.x(), reduced_axes(n)), n.dtype("out_dtype", n.x().dtype()));
}

template <Variable (*kFunction)(const Input&, const SumOptions&)>
Variable reduce_in_type(const Node& n) {
  const ReduceOptions options = reduced_axes(n);
  // Versions of Paddle differ in whether narrow integers widen, and the result's declaration tells.
  const DType declared = n.importer.declaration(Node::name_in(n.op.outputs, "Out")).dtype.value_or(n.x().dtype());
  return kFunction(n.x(), {options.axis, options.keepdims, n.dtype("out_dtype", declared)});
}

template <Variable (*kFunction)(const Input&, const ArgOptions&)>
Variable arg_extremum(const Node& n) {
  const std::optional<int> axis = n.flag("flatten") ? std::nullopt : std::optional(n.axis(n.x(), 0));
  return cast(kFunction(n.x(), {axis, n.flag("keepdims")}), n.dtype("dtype", DType::kInt64));
}

Variable running_sum(const Node& n) {
  const Variable x = n.flag("flatten") ? ops::flattened(n.x()) : n.x();
  return accumulated(x, n.axis(x, -1), false, n.flag("exclusive"), n.flag("reverse"));
}

Variable product(const Node& n, bool transposes_x, bool transposes_y) {
  const auto matrix = [](const Variable& x, bool transposes) {
    return transposes && x.rank() > 1 ? matrix_transpose(x) : x;
  };
  return matmul(matrix(n.x(), transposes_x), matrix(n["Y"], transposes_y));
}

Variable flat_product(const Variable& x, int64_t x_split, const Variable& y, int64_t y_split) {
  const Variable rows = ops::merged(x, axis_of(x, x_split), x.rank());
  const Variable result = matmul(rows, ops::merged(ops::merged(y, axis_of(y, y_split), y.rank()), 0, y_split));
  return reshape(result, ops::joined(ops::sizes_along(x, axis_range(0, x_split)),
                                     ops::sizes_along(y, axis_range(y_split, y.rank()))));
}

Variable fully_connected(const Node& n) {
  const Variable result =
      affine(flat_product(n["Input"], n.integer("in_num_col_dims", 1), n["W"], 1), {}, n.maybe("Bias"));
  return n.text("activation_type", "") == "relu" ? relu(result) : result;
}

Variable hard_swish(const Node& n) {
  return n.x() * nn::hardtanh(n.x() + n.real("offset", 3), 0, n.real("threshold", 6)) * (1 / n.real("scale", 6));
}

Variable prelu(const Node& n) {
  const Variable x = n.x();
  const std::string mode = n.text("mode", "all");
  const int channels = n.text("data_format", "NCHW")[1] == 'C' ? 1 : x.rank() - 1;
  const Variable slope = mode == "element" ? n["Alpha"] : along(ops::flattened(n["Alpha"]), channels, x.rank());
  return where(x > 0, x, x * slope);
}

Variable dropout(const Node& n) {
  const bool scales = n.text("dropout_implementation", "downgrade_in_infer") == "downgrade_in_infer";
  return scaled(n.x(), scales ? 1 - n.real("dropout_prob", 0.5) : 1);
}

constexpr const char* kBinary = "X Y axis";
constexpr const char* kReduce = "X dim keep_dim reduce_all in_dtype out_dtype";
constexpr const char* kArg = "X axis dtype flatten keepdims";

constexpr Rule<Node> kRules[] = {
    {"abs", "X", unary<abs>},
    {"acos", "X", unary<acos>},
    {"arg_max", kArg, arg_extremum<argmax>},
    {"arg_min", kArg, arg_extremum<argmin>},
    {"asin", "X", unary<asin>},
    {"atan", "X", unary<atan>},
    {"bitwise_and", "X Y", binary<bitwise_and>},
    {"bitwise_not", "X", unary<bitwise_invert>},
    {"bitwise_or", "X Y", binary<bitwise_or>},
    {"bmm", "X Y", [](const Node& n) { return product(n, false, false); }},
    {"brelu", "X t_min t_max",
     [](const Node& n) { return nn::hardtanh(n.x(), n.real("t_min", 0), n.real("t_max", 24)); }},
    {"cast", "X in_dtype out_dtype", [](const Node& n) { return cast(n.x(), n.dtype("out_dtype", n.x().dtype())); }},
    {"ceil", "X", unary<ceil>},
    {"clip", "X Min Max min max",
     [](const Node& n) {
       return clip(n.x(),
                   {like(n.x(), n.number("Min", "min", -kInfinity)), like(n.x(), n.number("Max", "max", kInfinity))});
     }},
    {"cos", "X", unary<cos>},
    {"cumsum", "X axis exclusive flatten reverse", running_sum},
    {"dropout", "X dropout_prob dropout_implementation=downgrade_in_infer|upscale_in_train fix_seed seed", dropout},
    {"einsum", "Operands equation", [](const Node& n) { return einsum(n.text("equation"), n.list("Operands")); }},
    {"elementwise_add", kBinary, binary<add>},
    {"elementwise_div", kBinary, binary<truncating_divide>},
    {"elementwise_floordiv", kBinary, binary<floor_division>},
    {"elementwise_max", kBinary, binary<maximum>},
    {"elementwise_min", kBinary, binary<minimum>},
    {"elementwise_mod", kBinary, binary<remainder>},
    {"elementwise_mul", kBinary, binary<multiply>},
    {"elementwise_pow", kBinary, binary<pow>},
    {"elementwise_sub", kBinary, binary<subtract>},
    {"elu", "X alpha", [](const Node& n) { return nn::elu(n.x(), n.real("alpha", 1)); }},
    {"equal", kBinary, binary<equal>},
    {"erf", "X", unary<erf>},
    {"exp", "X", unary<exp>},
    {"fc", "Input W Bias in_num_col_dims activation_type=|relu padding_weights=0", fully_connected},
    {"floor", "X", unary<floor>},
    {"gelu", "X approximate",
     [](const Node& n) {
       return nn::gelu(n.x(), n.flag("approximate") ? nn::Approximation::kTanh : nn::Approximation::kNone);
     }},
    {"greater_equal", kBinary, binary<greater_equal>},
    {"greater_than", kBinary, binary<greater>},
    {"hard_sigmoid", "X offset slope",
     [](const Node& n) { return nn::hardtanh(n.x() * n.real("slope", 0.2) + n.real("offset", 0.5), 0, 1); }},
    {"hard_swish", "X offset scale threshold", hard_swish},
    {"increment", "X step", [](const Node& n) { return n.x() + like(n.x(), n.real("step", 1)); }},
    {"leaky_relu", "X alpha", [](const Node& n) { return nn::leaky_relu(n.x(), n.real("alpha", 0.02)); }},
    {"less_equal", kBinary, binary<less_equal>},
    {"less_than", kBinary, binary<less>},
    {"log", "X", unary<log>},
    {"log1p", "X", unary<log1p>},
    {"log_softmax", "X axis", [](const Node& n) { return nn::log_softmax(n.x(), n.integer("axis", -1)); }},
    {"logical_and", "X Y", binary<logical_and>},
    {"logical_not", "X", unary<logical_not>},
    {"logical_or", "X Y", binary<logical_or>},
    {"logical_xor", "X Y", binary<logical_xor>},
    {"logsigmoid", "X", unary<nn::logsigmoid>},
    {"matmul", "X Y alpha transpose_X transpose_Y head_number=1",
     [](const Node& n) {
       return scaled(product(n, n.flag("transpose_X"), n.flag("transpose_Y")), n.real("alpha", 1));
     }},
    {"matmul_v2", "X Y trans_x trans_y",
     [](const Node& n) { return product(n, n.flag("trans_x"), n.flag("trans_y")); }},
    {"mean", "X", [](const Node& n) { return mean(n.x()); }},
    {"mish", "X threshold=20", unary<nn::mish>},
    {"mul", "X Y x_num_col_dims y_num_col_dims",
     [](const Node& n) {
       return flat_product(n.x(), n.integer("x_num_col_dims", 1), n["Y"], n.integer("y_num_col_dims", 1));
     }},
    {"norm", "X axis epsilon",
     [](const Node& n) {
       const Variable x = ops::widened(n.x());
       return cast(x / sqrt(sum(square(x), {n.axis(x, 1), true}) + n.real("epsilon", 1e-10)), n.x().dtype());
     }},
    {"not_equal", kBinary, binary<not_equal>},
    // Only Paddle's gradient uses this op's epsilon.
    {"p_norm", "X asvector axis epsilon keepdim porder",
     [](const Node& n) {
       return linalg::vector_norm(
           n.x(), {n.flag("asvector") ? Axes() : Axes(n.axis(n.x(), -1)), n.flag("keepdim"), n.real("porder", 2)});
     }},
    {"pow", "X FactorTensor factor",
     [](const Node& n) { return pow(n.x(), like(n.x(), n.number("FactorTensor", "factor", 1))); }},
    {"prelu", "X Alpha data_format=NC|NCL|NCHW|NCDHW|NLC|NHWC|NDHWC mode=all|channel|element", prelu},
    {"reciprocal", "X", unary<reciprocal>},
    {"reduce_all", kReduce, reduce<all>},
    {"reduce_any", kReduce, reduce<any>},
    {"reduce_max", kReduce, reduce<max>},
    {"reduce_mean", kReduce, reduce<mean>},
    {"reduce_min", kReduce, reduce<min>},
    {"reduce_prod", kReduce, reduce_in_type<prod>},
    {"reduce_sum", kReduce, reduce_in_type<sum>},
    {"relu", "X", unary<relu>},
    {"relu6", "X threshold", [](const Node& n) { return nn::hardtanh(n.x(), 0, n.real("threshold", 6)); }},
    {"rsqrt", "X", [](const Node& n) { return reciprocal(sqrt(n.x())); }},
    {"scale", "X ScaleTensor bias bias_after_scale scale", scale},
    {"selu", "X alpha scale",
     [](const Node& n) { return nn::elu(n.x(), n.real("alpha", 1.67326324)) * n.real("scale", 1.05070099); }},
    {"sigmoid", "X", unary<sigmoid>},
    {"sign", "X", unary<sign>},
    {"silu", "X", unary<nn::silu>},
    {"sin", "X", unary<sin>},
    {"softmax", "X axis data_format", [](const Node& n) { return nn::softmax(n.x(), n.integer("axis", -1)); }},
    {"softplus", "X beta threshold",
     [](const Node& n) { return nn::softplus(n.x(), {n.real("beta", 1), n.real("threshold", 20)}); }},
    {"softsign", "X", unary<nn::softsign>},
    {"sqrt", "X", unary<sqrt>},
    {"square", "X", unary<square>},
    {"sum", "X", total},
    {"swish", "X beta", [](const Node& n) { return swish(n.x(), n.real("beta", 1)); }},
    {"tan", "X", unary<tan>},
    {"tanh", "X", unary<tanh>},
    {"where", "Condition X Y", [](const Node& n) { return where(n["Condition"], n.x(), n["Y"]); }},
};

}  // namespace

Table math_rules() { return kRules; }

}  // namespace refluent::importers::paddle
