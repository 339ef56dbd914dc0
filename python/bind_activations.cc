#include "python/nn_arguments.h"

namespace refluent::python {
namespace {

using Axis = std::optional<int64_t>;

void define_plain(nb::module_& module, const char* name, Variable (*function)(const Input&), const char* doc) {
  define_op(module, name, "input", doc, [function](const Variable& x) { return function(x); });
}

void define_with_number(nb::module_& module, const char* name, const char* parameters,
                        Variable (*function)(const Input&, double), const char* doc) {
  define_op(module, name, parameters, doc,
            [function](const Variable& x, double number) { return function(x, number); });
}

void define_along_axis(nb::module_& module, const char* name, const char* parameters,
                       Variable (*function)(const Input&, int64_t), const char* doc) {
  define_op(module, name, parameters, doc, [function](const Variable& x, Axis axis, Axis dim) {
    return function(x, axis_or_dim<int64_t>(axis, dim, -1));
  });
}

}  // namespace

void bind_activations(nb::module_& module) {
  define_plain(module, "relu", nn::relu, "max(x, 0), with slope 0 at 0.");
  define_plain(module, "relu6", nn::relu6, "x, held between 0 and 6.");
  define_plain(module, "selu", nn::selu, "elu, with the alpha and scale that keep a unit normal's mean and variance.");
  define_plain(module, "silu", nn::silu, "x * sigmoid(x).");
  define_plain(module, "mish", nn::mish, "x * tanh(softplus(x)).");
  define_plain(module, "softsign", nn::softsign, "x / (1 + |x|).");
  define_plain(module, "hardsigmoid", nn::hardsigmoid, "x / 6 + 1 / 2, held between 0 and 1.");
  define_plain(module, "hardswish", nn::hardswish, "x * hardsigmoid(x).");
  define_plain(module, "sigmoid", nn::sigmoid, "1 / (1 + exp(-x)).");
  define_plain(module, "logsigmoid", nn::logsigmoid, "log(sigmoid(x)), which never overflows.");
  define_plain(module, "tanh", nn::tanh, "The hyperbolic tangent.");

  define_with_number(module, "leaky_relu", "input, negative_slope=0.01", nn::leaky_relu,
                     "x where it is positive, and negative_slope * x elsewhere.");
  define_with_number(module, "elu", "input, alpha=1.0", nn::elu,
                     "x where it is positive, and alpha * (exp(x) - 1) elsewhere.");
  define_with_number(module, "celu", "input, alpha=1.0", nn::celu,
                     "x where it is positive, and alpha * (exp(x / alpha) - 1) elsewhere.");

  define_op(module, "prelu", "input, weight", "leaky_relu with one learned slope, or one for each channel on axis 1.",
            [](const Variable& x, const Variable& weight) { return nn::prelu(x, weight); });
  define_op(module, "gelu", "input, approximate: typing.Literal['none', 'tanh']='none'",
            "x times the standard normal's distribution function at x.",
            [](const Variable& x, const Argument& approximate) {
              return nn::gelu(x, static_cast<nn::Approximation>(choose(approximate, {"none", "tanh"})));
            });
  define_op(module, "softplus", "input, beta=1.0, threshold=20.0",
            "log(1 + exp(beta * x)) / beta, or x where beta * x is over the threshold.",
            [](const Variable& x, double beta, double threshold) { return nn::softplus(x, {beta, threshold}); });
  define_op(module, "hardtanh", "input, min_val=-1.0, max_val=1.0", "x, held between two bounds.",
            [](const Variable& x, double low, double high) { return nn::hardtanh(x, low, high); });

  define_along_axis(module, "glu", "input, axis=None, *, dim=None", nn::glu,
                    "The first half along an axis, by default the last, times the sigmoid of the second half.");
  define_along_axis(module, "softmax", "x, axis=None, *, dim=None", nn::softmax,
                    "exp(x), scaled to sum to 1 along an axis, by default the last.");
  define_along_axis(module, "log_softmax", "x, axis=None, *, dim=None", nn::log_softmax,
                    "log(softmax(x)), which never overflows.");
}

}  // namespace refluent::python
