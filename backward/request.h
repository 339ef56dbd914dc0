// What every way of asking for a derivative does: read the arguments, refuse what does not exist, and sweep.
#pragma once

#include <string>
#include <string_view>

#include "backward/sweep.h"

namespace refluent::ir {

[[noreturn]] void refuse_gradient(const std::string& reason);

Values read_targets(const Variables& targets);
/// A parameter stands for its first version, which the gradients of all later ones flow into.
Values read_inputs(const Program& program, const Variables& inputs, std::string_view what = "inputs");

/// Refuses unless the targets have a gradient with respect to each input, or with `allow_unused` a harmless zero.
void require_gradients(const Graph& graph, const Values& targets, const Values& inputs, bool allow_unused = false);
/// Refuses a target that is not a float.
void require_floats(const Values& targets);
/// Refuses unless there is one weight for each value, which broadcasts to its shape or is not valid.
void require_weights(const Program& program, const Values& values, const Variables& weights, std::string_view what);

/// Appends the gradients of `inputs`. Those of `others` are built too, for an observer.
Variables differentiate(const Program& program, const Values& targets, const Variables& weights, const Values& inputs,
                        Sweep::Options options = {}, const Values& others = {});

}  // namespace refluent::ir
