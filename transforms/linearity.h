// `jvp` transposes a gradient, which is right only if that is linear in the cotangents. Every rule of ours is, but a
// custom gradient that clips them, adds something to them or ignores them is not.
#pragma once

#include "backward/activity.h"

namespace refluent::ir {

/// Whether it is a call with such a gradient block.
bool has_nonlinear_gradient(const Op& op);

/// The op to blame for a gradient block of an active call that is not linear in its cotangents, or null.
const Op* find_nonlinear_gradient(const Activity& activity);

}  // namespace refluent::ir
