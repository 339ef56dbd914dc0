// Optimizers and initialisers.
#include "nn/adam.h"
#include "nn/init.h"
#include "nn/sgd.h"
#include "python/binding.h"

namespace refluent::python {
namespace {

using Pairs = std::vector<std::pair<Variable, Variable>>;
using nb::literals::operator""_a;

void define_kaiming(nb::module_& module, const char* name, decltype(&init::kaiming_normal) rule, const char* doc) {
  define_function(module, name, "a=0.0, mode: typing.Literal['fan_in', 'fan_out']='fan_in', nonlinearity='leaky_relu'",
                  doc, [rule](double a, const Argument& mode, const std::string& nonlinearity) {
                    return rule({a, static_cast<init::Fan>(choose(mode, {"fan_in", "fan_out"})), nonlinearity});
                  });
}

void bind_init(nb::module_ module) {
  define_function(module, "constant", "value", "Every element is this value.",
                  [](double value) { return init::constant(value); });
  define_function(module, "zeros", "", "Every element is 0.", [] { return init::zeros(); });
  define_function(module, "ones", "", "Every element is 1.", [] { return init::ones(); });
  define_function(module, "uniform", "a=0.0, b=1.0", "Uniform from a to b.",
                  [](double a, double b) { return init::uniform(a, b); });
  define_function(module, "normal", "mean=0.0, std=1.0", "Normal, with this mean and standard deviation.",
                  [](double mean, double deviation) { return init::normal(mean, deviation); });
  define_function(module, "xavier_uniform", "gain=1.0", "Uniform, with variance gain**2 * 2 / (fan in + fan out).",
                  [](double gain) { return init::xavier_uniform(gain); });
  define_function(module, "xavier_normal", "gain=1.0", "Normal, with variance gain**2 * 2 / (fan in + fan out).",
                  [](double gain) { return init::xavier_normal(gain); });
  define_kaiming(module, "kaiming_uniform", init::kaiming_uniform,
                 "Uniform, with variance gain**2 / fan, for a weight [out, in, ...].");
  define_kaiming(module, "kaiming_normal", init::kaiming_normal,
                 "Normal, with variance gain**2 / fan, for a weight [out, in, ...].");
  define_function(
      module, "calculate_gain", "nonlinearity, param=0.01 -> float",
      "The gain that keeps a signal's variance through a nonlinearity. param is leaky_relu's slope.",
      [](const std::string& nonlinearity, double slope) { return init::calculate_gain(nonlinearity, slope); });
}

Pairs minimize(optim::Optimizer& self, nb::handle loss, nb::handle parameters) {
  const Call call("minimize", {loss});
  const auto target = call.get<Variable>(loss, "loss");
  Pairs pairs;
  for (const auto& pair : self.minimize(target, {call.get<std::optional<Variables>>(parameters, "parameters")})) {
    pairs.emplace_back(pair.parameter, pair.gradient);
  }
  return pairs;
}

void apply_gradients(optim::Optimizer& self, nb::handle gradients) {
  const Call call("apply_gradients", {gradients});
  const Argument argument{gradients, "gradients", call};
  constexpr const char* kExpected = "a list of (parameter, gradient) pairs";
  std::vector<ParameterGradient> pairs;
  for (const nb::object& pair : argument.items(kExpected)) {
    if (!is_list_or_tuple(pair) || nb::len(pair) != 2) argument.with(pair).refuse(kExpected);
    pairs.push_back({call.get<Variable>(pair[0], "a parameter"), call.get<Variable>(pair[1], "a gradient")});
  }
  self.apply_gradients(pairs);
}

void construct_sgd(optim::SGD* self, nb::handle lr, double momentum, double dampening, double weight_decay,
                   bool nesterov, std::optional<double> clip_norm, const std::optional<std::string>& name) {
  const Call call("SGD", {lr});
  new (self) optim::SGD(
      {call.get<Operand>(lr, "lr"), momentum, dampening, weight_decay, nesterov, clip_norm, name.value_or("")});
}

template <typename Adam>
void bind_adam(nb::class_<Adam, optim::Optimizer> type, const char* kind, double default_decay) {
  const auto construct = [kind](Adam* self, nb::handle lr, std::pair<double, double> betas, double eps,
                                double weight_decay, bool amsgrad, std::optional<double> clip_norm,
                                const std::optional<std::string>& name, bool lazy) {
    const Call call(kind, {lr});
    new (self) Adam({call.get<Operand>(lr, "lr"),
                     {betas.first, betas.second},
                     eps,
                     weight_decay,
                     amsgrad,
                     clip_norm,
                     name.value_or(""),
                     lazy});
  };
  type.def("__init__", construct, "lr"_a = 1e-3, "betas"_a = std::pair(0.9, 0.999), "eps"_a = 1e-8,
           "weight_decay"_a = default_decay, "amsgrad"_a = false, nb::kw_only(), "clip_norm"_a = nb::none(),
           "name"_a = nb::none(), "lazy"_a = false);
}

void bind_optimizers(const nb::module_& module) {
  nb::class_<optim::Optimizer>(module, "Optimizer",
                               "Appends updates to a program. lr is a number or a variable, clip_norm limits the "
                               "gradients' global norm, and the state is named '<parameter>@<name>.<slot>'.")
      .def("minimize", minimize, "loss"_a, "parameters"_a = nb::none(),
           nb::sig("def minimize(self, loss: refluent.Variable, "
                   "parameters: collections.abc.Iterable[refluent.Variable] | None = None) "
                   "-> list[tuple[refluent.Variable, refluent.Variable]]"),
           "append_backward, then apply_gradients. Gives the (parameter, gradient) pairs, before any clipping.")
      .def("apply_gradients", apply_gradients, "gradients"_a,
           nb::sig("def apply_gradients(self, "
                   "gradients: collections.abc.Iterable[tuple[refluent.Variable, refluent.Variable]]) -> None"),
           "Assigns each parameter its next value, given (parameter, gradient) pairs.");
  nb::class_<optim::SGD, optim::Optimizer>(module, "SGD", "Stochastic gradient descent, with PyTorch's formulas.")
      .def("__init__", construct_sgd, "lr"_a = 1e-3, "momentum"_a = 0.0, "dampening"_a = 0.0, "weight_decay"_a = 0.0,
           "nesterov"_a = false, nb::kw_only(), "clip_norm"_a = nb::none(), "name"_a = nb::none());
  bind_adam<optim::Adam>({module, "Adam", "Adam, with PyTorch's formulas."}, "Adam", 0);
  bind_adam<optim::AdamW>({module, "AdamW", "Adam whose weight decay shrinks the parameter directly."}, "AdamW", 0.01);
}

}  // namespace

void bind_optim(nb::module_& module) {
  bind_init(module.def_submodule("init", "Rules for a parameter's first value, as in torch.nn.init."));
  bind_optimizers(module.def_submodule("optim", "Optimizers, as in torch.optim."));
}

}  // namespace refluent::python
