// Reads the values of a program's parameters, for the front ends that take a file of them.
#pragma once

#include <string>
#include <vector>

#include "executor/executor.h"

namespace refluent::formats {

/// Puts a file's arrays in the scope, in the types of the program's parameters. It refuses one that does not fit its
/// parameter, and warns of parameters that it lacks and of arrays that nothing reads. Returns the files that it read.
std::vector<std::string> load_state(const std::string& path, const Program& program, const Scope& scope);

}  // namespace refluent::formats
