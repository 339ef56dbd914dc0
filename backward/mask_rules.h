// Which elements of an op's operands had a say, given which of its result's did.
#pragma once

#include "backward/cotangent.h"
#include "backward/rules.h"

namespace refluent::ir {

/// Whether the op can leave an element of an operand with no say, even if all of its result has one.
bool drops_elements(const Op& op);

/// The hazard behind an operand that makes the op mask what it drops.
Hazard least_hazard_to_mask(const Op& op);

/// For an elementwise op: false where an operand loses a comparison strictly. A tie keeps its say, since the slope
/// there is a convention, which must not hide an infinity. Not valid for other ops, or if no slope behind needs it.
Variable unbeaten(const Vjp& v, size_t operand);

/// For any other op: whether an operand's gradient should have a mask of elements.
bool needs_mask(const Vjp& v, size_t operand, const Cotangent& given);

/// `gradient`, which the op's rule made from the settled `given`, with its masks.
Cotangent with_masks(const Vjp& v, size_t operand, const Cotangent& given, const Variable& gradient);

}  // namespace refluent::ir
