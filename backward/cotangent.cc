#include "backward/cotangent.h"

#include "graph/builder.h"
#include "ops/elementwise.h"

namespace refluent::ir {
namespace {

bool is_inverse(const Variable& a, const Variable& b) {
  const Op* op = Access::value(a)->op;
  return op != nullptr && op->kind == OpKind::kInvert && op->inputs[0] == Access::value(b);
}

Variable either(const Variable& a, const Variable& b) {
  if (!a.valid() || !b.valid() || is_inverse(a, b) || is_inverse(b, a)) return {};
  return a.is(b) ? a : emit(OpKind::kOr, {a, b});
}

}  // namespace

Variable zeros_like(const Variable& x) { return x.program().zeros(x.sizes(), x.dtype()); }

Variable Cotangent::settled() const { return masked() && !applied ? where(mask, value, 0) : value; }

Variable Cotangent::settled_or_zeros(const Variable& of) const { return present() ? settled() : zeros_like(of); }

Variable Cotangent::presence(const Program& program) const {
  return scalar_mask().valid() ? mask : scalar(program, present(), DType::kBool);
}

Cotangent Cotangent::only_where(const Variable& condition) const {
  return {value, masked() ? emit(OpKind::kAnd, {mask, condition}) : condition};
}

Cotangent operator+(const Cotangent& a, const Cotangent& b) {
  if (!a.present() || !b.present()) return a.present() ? a : b;
  if (a.masked() && a.mask.is(b.mask)) return {add(a.value, b.value), a.mask, a.applied && b.applied};
  const Variable first = a.settled();
  return {add(first, b.settled()), either(a.mask, b.mask), true};
}

}  // namespace refluent::ir
