#pragma once

#include <string>

#include "graph/ir.h"

namespace refluent::ir {

/// What a name stands for: a label, a number such as "%12", or either followed by "@GRAD" or "@GRAD@2". That is one
/// value, except for the gradient of a value in a block, which is the sum of several. An unknown or ambiguous name is
/// an error that gives the alternatives.
Values find_values(const Graph& graph, const std::string& name);

/// The value of `graph` that stands for a value of `home`, which must be that graph or one that it was cloned from.
Value* counterpart(Graph& graph, const Graph& home, const Value* value);

/// The output of the kData or kParameter op with this name, or null.
Value* find_declared(const Graph& graph, const std::string& name);

}  // namespace refluent::ir
