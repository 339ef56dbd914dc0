#pragma once

#include <optional>
#include "passes/emitter.h"

namespace refluent::passes {

/// A cheaper way to compute `op`, whose sizes are all known and whose result has `type`; or null.
///
/// The rules keep every NaN and infinity, and the sign of every zero but a gradient's: `x * 0` and `x + 0` stay.
ir::Value* simplify(Emitter& emitter, const ir::Op& op, const ir::Type& type);

/// Whether adding zero may be left out of the op. It would turn -0 into 0, but a zero that is added to a gradient only
/// stands for a term that is absent.
bool ignores_signed_zeros(const ir::Op& op);

/// The number that all of a value's elements are known to equal.
std::optional<double> number_in(const ir::Value* value);

/// Whether the value is a float one in a wider type, which loses nothing.
bool widens(const ir::Value* value);

/// The op that gives `value`, if it is of this kind and all its sizes are known.
const ir::Op* made_by(const ir::Value* value, ir::OpKind kind);

}  // namespace refluent::passes
