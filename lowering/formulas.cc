#include "lowering/formulas.h"

#include <algorithm>

#include "kernels/reference/reference.h"

namespace refluent::execution {

Constant Formulas::add(Formula formula) {
  all_.push_back(std::move(formula));
  return {all_.back().value, static_cast<int>(all_.size()) - 1};
}

Constant Formulas::size(int64_t size, const ir::Symbols& sizes) {
  const Array value = Array::scalar(sizes.example(size));
  return sizes.is_symbol(size) ? add({.size = size, .value = value}) : Constant{value};
}

Constant Formulas::apply(const ir::Op& op, std::vector<Constant> operands) {
  const Array value = compute(op, operands);
  const bool is_fixed = std::ranges::all_of(operands, [](const Constant& operand) { return operand.formula < 0; });
  return is_fixed ? Constant{value} : add({.op = &op, .operands = std::move(operands), .value = value});
}

Array Formulas::compute(const ir::Op& op, std::span<const Constant> operands) const {
  std::vector<Array> arrays;
  for (const auto& [value, formula] : operands) arrays.push_back(formula < 0 ? value : value_of(formula));
  return kernels::reference::evaluate(op.kind, arrays, op.attributes);
}

void Formulas::evaluate(const Numbers& numbers) {
  for (Formula& formula : all_)
    formula.value =
        formula.op != nullptr ? compute(*formula.op, formula.operands) : Array::scalar(numbers(formula.size));
}

}  // namespace refluent::execution
