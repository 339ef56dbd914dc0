// An op of several steps takes them all in float32 for a narrow operand, and rounds only its result.
#pragma once

#include <functional>

#include "program/variable.h"

namespace refluent::inline ops {

/// A narrow float as float32. Anything else, or nothing, stays as it is.
Variable at_least_float32(const Variable& x);

/// `compute` on the operands, with the narrow ones as float32. Its float results are rounded if the float operands
/// promote to a narrow type.
Variables rounded_once(const Variables& operands, const std::function<Variables(const Variables&)>& compute);

}  // namespace refluent::inline ops
