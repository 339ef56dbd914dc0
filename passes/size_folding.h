// Constant folding for the integers that a program computes from its sizes, when those are symbols.
#pragma once

#include <optional>

#include "passes/emitter.h"

namespace refluent::passes {

/// The number or symbol that an int64 scalar holds, if that is known while planning.
std::optional<int64_t> known_size(const ir::Value* scalar, ir::Symbols& symbols);

/// The result of a kShapeOf, or of integer arithmetic on known sizes; or null. A comparison becomes a guard.
ir::Value* fold_sizes(Emitter& emitter, const ir::Op& op, const ir::Type& type);

}  // namespace refluent::passes
