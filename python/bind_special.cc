#include "numerics/special.h"
#include "ops/elementwise.h"
#include "python/binding.h"

namespace refluent::python {

void bind_special(nb::module_& package) {
  const nb::module_ module = package.def_submodule("special", "Special functions, with SciPy's names.");
  struct Unary {
    const char* name;
    Variable (*function)(const Input&);
    const char* doc;
  };
  for (const auto& [name, function, doc] : std::initializer_list<Unary>{
           {"digamma", special::digamma, "The derivative of gammaln."},
           {"expit", sigmoid, "1 / (1 + exp(-x)), the inverse of logit."},
           {"i0e", special::i0e, "The modified Bessel function of the first kind of order 0, times exp(-abs(x))."},
           {"i1e", special::i1e, "The modified Bessel function of the first kind of order 1, times exp(-abs(x))."},
           {"log_ndtr", special::log_ndtr, "The logarithm of ndtr, accurate in both tails."},
           {"logit", special::logit, "log(x / (1 - x))."},
           {"ndtr", special::ndtr, "The cumulative distribution of a standard normal variable."},
           {"ndtri", special::ndtri, "The inverse of ndtr."},
#define REFLUENT_BIND(kind, name, description) {#name, special::name, description},
           REFLUENT_SPECIAL_FUNCTIONS(REFLUENT_BIND)
#undef REFLUENT_BIND
       }) {
    define_op(module, name, "x", doc, [function](const Variable& x) { return function(x); });
  }
  for (const char* name : {"erf", "erfc"}) module.attr(name) = package.attr(name);

  const auto define_binary = [&](const char* name, const char* parameters,
                                 Variable (*function)(const Operand&, const Operand&), const char* doc) {
    define_op(module, name, parameters, doc, [function](const Call& call, const Argument& a, const Operand& b) {
      return function(b.number ? Operand(Converter<Variable>::from(a)) : call.get<Operand>(a.value, a.name), b);
    });
  };
  define_binary("betaln", "a: refluent.typing.Operand, b", special::betaln,
                "The logarithm of the magnitude of the beta function.");
  define_binary("xlogy", "x: refluent.typing.Operand, y", special::xlogy,
                "x * log(y), which is 0 where x is 0 and y is a number.");
  define_binary("xlog1py", "x: refluent.typing.Operand, y", special::xlog1py,
                "x * log1p(y), which is 0 where x is 0 and y is a number.");
  define_op(module, "polygamma", "n: int | refluent.Variable, x",
            "Derivative `n` of digamma, for an integer from 0 to 170, or a variable of such.",
            [](const Argument& order, const Variable& x) {
              const Variable* orders = as_variable(order.value);
              return orders != nullptr ? special::polygamma(*orders, x)
                                       : special::polygamma(Converter<int>::from(order), x);
            });
  define_op(module, "logsumexp", "a, axis=None, *, keepdims=False",
            "log(sum(exp(a))), which overflows only if its result does.",
            [](const Variable& x, const Axes& axis, bool keepdims) {
              return special::logsumexp(x, {.axis = axis, .keepdims = keepdims});
            });
}

}  // namespace refluent::python
