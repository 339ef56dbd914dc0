#pragma once

#include "program/program.h"

namespace refluent {

/// The derivative of each target as the inputs move along their tangents.
Variables jvp(const Variables& targets, const Variables& inputs, const Variables& tangents,
              Location location = Location::current());

}  // namespace refluent
