#pragma once

#include <functional>

#include "ops/matrices.h"

namespace refluent::numerics {

/// Returns `a`. It is an error unless it has at least two axes.
Variable matrices(const Variable& a);
/// Likewise, unless the last two have one size.
Variable square_matrices(const Variable& a);

/// `value(x)`, as one named op whose gradient is `gradient(x, value, value's gradient)`.
Variable with_gradient(const std::string& name, const Variable& x,
                       const std::function<Variable(const Variable&)>& value,
                       const std::function<Variable(const Variable&, const Variable&, const Variable&)>& gradient);

}  // namespace refluent::numerics
