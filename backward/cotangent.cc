#include "backward/cotangent.h"

#include "ops/elementwise.h"
#include "program/builder.h"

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
  return scalar_mask().valid() ? scalar_mask() : scalar(program, present(), DType::kBool);
}

Variable Cotangent::whole_mask(const Variable& of) const {
  return of.program().full(of.sizes(), masked() ? Operand(mask) : Operand(present()), DType::kBool);
}

Cotangent already_masked(const Variable& value, const Variable& scalar, const Variable& elements) {
  return {value, elements.valid() ? elements : scalar, true, scalar};
}

Cotangent Cotangent::only_where(const Variable& condition) const {
  const auto narrowed = [&](const Variable& earlier) {
    return earlier.valid() ? emit(OpKind::kAnd, {earlier, condition}) : condition;
  };
  return {value, narrowed(mask), false, masks_elements() && condition.rank() == 0 ? narrowed(arrived) : scalar_mask()};
}

Cotangent operator+(const Cotangent& a, const Cotangent& b) {
  if (!a.present() || !b.present()) return a.present() ? a : b;
  if (a.masked() && a.mask.is(b.mask)) return {add(a.value, b.value), a.mask, a.applied && b.applied, a.arrived};
  const Variable first = a.settled();
  Cotangent sum{add(first, b.settled()), either(a.mask, b.mask), true};
  if (sum.masks_elements()) sum.arrived = either(a.scalar_mask(), b.scalar_mask());
  return sum;
}

}  // namespace refluent::ir
