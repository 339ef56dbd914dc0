#include "numerics/building.h"

#include "control_flow/call.h"

namespace refluent::numerics {

Variable matrices(const Variable& a) {
  if (a.rank() < 2) refuse("it needs a matrix or a stack of them, not " + type_text(a));
  return a;
}

Variable square_matrices(const Variable& a) {
  matrices(a);
  return require_equal(a, a.size(-2), a.size(-1), "it needs square matrices, not " + type_text(a));
}

Variable with_gradient(const std::string& name, const Variable& x,
                       const std::function<Variable(const Variable&)>& value,
                       const std::function<Variable(const Variable&, const Variable&, const Variable&)>& gradient) {
  const auto body = [&](const Variables& given) { return Variables{value(given[0])}; };
  const auto backward = [&](const Variables& given, const Variables& results, const Variables& gradients) {
    return Variables{gradient(given[0], results[0], gradients[0])};
  };
  return ir::call(x.program(), name, body, {x}, {.gradient = backward})[0];
}

}  // namespace refluent::numerics
