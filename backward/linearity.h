// `jvp` transposes a gradient, which is right only if that is linear in the cotangents. Every rule of ours is, but a
// custom gradient that clips them, or takes their sign, is not.
#pragma once

#include "backward/paths.h"

namespace refluent::ir {

/// An op that is not linear in the cotangents, in a custom gradient between the inputs and the targets; or null.
const Op* find_nonlinear_gradient(const Graph& graph, const Paths& paths, const Values& inputs);

}  // namespace refluent::ir
