// Parameters that a program uses a few rows of at a time.
#pragma once

#include <unordered_set>

#include "graph/ir.h"
#include "program/variable.h"

namespace refluent::nn::internal {

/// The parameters, by their first versions, whose rows some op picks by index.
std::unordered_set<const ir::Value*> tables_of(const ir::Graph& graph);

/// Whether each row has an element that is not zero. It broadcasts to the gradient's shape.
Variable used_rows(const Variable& gradient);

}  // namespace refluent::nn::internal
