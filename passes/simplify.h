#pragma once

#include "passes/emitter.h"

namespace refluent::passes {

/// A cheaper way to compute `op`, whose sizes are all known and whose result has `type`; or null.
///
/// The rules keep every NaN and infinity: `x * 0` stays. They may change the sign of a zero, as `x + 0` to `x` does.
ir::Value* simplify(Emitter& emitter, const ir::Op& op, const ir::Type& type);

/// The op that gives `value`, if it is of this kind and all its sizes are known.
const ir::Op* made_by(const ir::Value* value, ir::OpKind kind);

}  // namespace refluent::passes
