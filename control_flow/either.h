#pragma once

#include <functional>

#include "program/variable.h"

namespace refluent::inline ops {

/// A `cond` with one result, whose branches belong to the op that is being built and so keep its caller's line.
Variable either(const Variable& flag, const std::function<Variable()>& if_true,
                const std::function<Variable()>& if_false);

}  // namespace refluent::inline ops
