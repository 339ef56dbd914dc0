#include "program/variable.h"

#include "graph/messages.h"
#include "program/builder.h"

namespace refluent {

using ir::Access;
using ir::OpKind;

DType Variable::dtype() const { return Access::value(*this)->type.dtype; }

const Shape& Variable::shape() const { return Access::value(*this)->type.shape; }

Size Variable::size(int axis) const {
  axis = ir::normalize_axis(axis, rank());
  if (shape()[axis] != kUnknown) return shape()[axis];
  return ir::emit(OpKind::kShapeOf, {*this}, {{"axis", axis}});
}

Sizes Variable::sizes() const {
  Sizes sizes;
  for (int axis = 0; axis < rank(); ++axis) sizes.push_back(size(axis));
  return sizes;
}

std::string Variable::name() const { return ir::name_of(Access::value(*this)); }

Variable Variable::named(const std::string& name) const {
  Access::graph(*this)->add_name(value_, name);
  return *this;
}

bool Variable::is_parameter() const { return ir::parameter_of(*this) != nullptr; }

bool Variable::trainable() const { return is_parameter() && ir::parameter_of(*this)->trainable; }

void Variable::set_trainable(bool trainable) const {
  if (!is_parameter()) ir::fail("{} is not a parameter, so it cannot be trained", ir::describe(value_));
  ir::parameter_of(*this)->trainable = trainable;
}

Program Variable::program() const { return Access::program(Access::graph(*this)); }

Size::Size(const Variable& scalar) {
  if (!is_integer(scalar.dtype()) || scalar.rank() != 0) {
    const ir::Value* value = Access::value(scalar);
    ir::refuse(fmt::format("a size must be an integer scalar, but {} is {}", describe(value), to_string(value->type)));
  }
  const ir::Value* value = Access::value(scalar);
  while (value->op != nullptr && value->op->kind == OpKind::kIdentity) value = value->op->inputs[0];
  if (const Array* constant = ir::constant_of(value)) {
    number_ = constant->item<int64_t>();
  } else {
    scalar_ = scalar.dtype() == DType::kInt64 ? scalar : ir::emit(OpKind::kAsType, {scalar}, {{"dtype", "int64"}});
  }
}

Variable Size::in(const Program& program) const {
  return scalar_.valid() ? scalar_ : ir::scalar(program, number_, DType::kInt64);
}

Size Size::combine(const Size& a, char operation, const Size& b) {
  if (a.known() && b.known()) {
    const int64_t x = a.number_;
    const int64_t y = b.number_;
    int64_t result = operation == '<' ? std::min(x, y) : std::max(x, y);
    bool overflows = false;
    if (operation == '+') overflows = __builtin_add_overflow(x, y, &result);
    if (operation == '-') overflows = __builtin_sub_overflow(x, y, &result);
    if (operation == '*') overflows = __builtin_mul_overflow(x, y, &result);
    if (operation == '/') {
      overflows = y == 0 || (y == -1 && x == std::numeric_limits<int64_t>::min());
      if (!overflows) result = (x / y) - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0);
    }
    if (overflows) ir::refuse(fmt::format("the size {} {} {} is out of range", x, operation, y));
    return result;
  }
  if (b.known() == (operation == '*' || operation == '/' ? 1 : 0) && operation != '<' && operation != '>') return a;
  if (a.known() == (operation == '*' ? 1 : 0) && (operation == '*' || operation == '+')) return b;

  static const std::map<char, OpKind> kKinds = {{'+', OpKind::kAdd},      {'-', OpKind::kSubtract},
                                                {'*', OpKind::kMultiply}, {'/', OpKind::kFloorDivide},
                                                {'<', OpKind::kMinimum},  {'>', OpKind::kMaximum}};
  const Program program = (a.known() ? b : a).scalar_.program();
  return ir::emit(kKinds.at(operation), {a.in(program), b.in(program)});
}

}  // namespace refluent
