#pragma once

#include <functional>

#include "graph/symbols.h"

namespace refluent::execution {

/// Gives the number that a size stands for.
using Numbers = std::function<int64_t(int64_t)>;

/// An array that is known before a plan runs. Where it follows from sizes, `value` is that of their examples.
struct Constant {
  Array value;
  int formula = -1;  // Or its place among the formulas.
};

/// The scalars that follow from symbols, such as the divisor of a mean.
class Formulas {
 public:
  Constant size(int64_t size, const ir::Symbols& sizes);
  /// The result of an op of one element, which must outlive this if an operand follows from sizes.
  Constant apply(const ir::Op& op, std::vector<Constant> operands);

  /// Computes them all again.
  void evaluate(const Numbers& numbers);
  /// As last computed.
  const Array& value_of(int formula) const { return all_[formula].value; }

 private:
  struct Formula {
    const ir::Op* op = nullptr;
    std::vector<Constant> operands = {};
    int64_t size = 0;  // Where there is no op.
    Array value;
  };

  Array compute(const ir::Op& op, std::span<const Constant> operands) const;
  Constant add(Formula formula);

  std::vector<Formula> all_;
};

}  // namespace refluent::execution
