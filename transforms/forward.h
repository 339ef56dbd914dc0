#pragma once

#include "control_flow/control_flow.h"

namespace refluent {

/// The derivative of each target as the inputs move along their tangents. It stores no steps of a loop.
Variables jvp(const Variables& targets, const Variables& inputs, const Variables& tangents,
              Location location = Location::current());

struct ValuesAndTangents {
  Variables values;
  Variables tangents;
};

struct JvpOptions {
  /// Accepts an argument that no differentiable path leads from.
  bool allow_unused = false;
};

/// `function(arguments)`, and its derivative along the arguments' tangents, from one run of each loop. A result that is
/// not a float has a tangent of zeros, and such an argument does not move. Nor does one whose tangent is not valid.
ValuesAndTangents jvp(const Program& program, const Function& function, const Variables& arguments,
                      const Variables& tangents, const JvpOptions& options = {},
                      Location location = Location::current());

}  // namespace refluent
