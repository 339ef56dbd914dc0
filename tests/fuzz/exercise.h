// What the fuzzers share. An `Error` is a right answer to any input; any other exception, like a crash, is a finding.
#pragma once

#include <functional>

#include "executor/scope.h"
#include "program/program.h"

namespace refluent::testing {

/// Prints the program that `load` gives, runs it on small feeds, differentiates it and runs that.
void exercise(const std::function<Program(const Scope&)>& load);

}  // namespace refluent::testing
