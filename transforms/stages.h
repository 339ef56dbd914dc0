// Runs one program in stages, as a host with an autograd of its own does: the results now, and their gradients once it
// has the cotangents.
#pragma once

#include <string>
#include <vector>

#include "program/program.h"

namespace refluent::ir {

/// The costly values that a run of `earlier` computes, and that a run of `later` would otherwise compute again. Cheap
/// ones are left out, so that they still fuse and take no room between the runs.
Variables worth_keeping(const Variables& earlier, const Variables& later);

/// A clone in which each value's readers take the input of that name instead. The values lie outside any block.
Program with_fed_values(const Program& program, const Variables& values, const std::vector<std::string>& names);

}  // namespace refluent::ir
