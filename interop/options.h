// What both importers do with their options.
#pragma once

#include <optional>

#include "interop/importers.h"

namespace refluent::importers {

/// The shape that the caller gives an input, or else the declared one. One of those must be there.
Shape input_shape(const ImportOptions& options, const std::string& name, const std::optional<Shape>& declared);

/// Refuses shapes for inputs that the program does not have.
void require_known_inputs(const ImportOptions& options, const Program& program);

/// Marks the program as one whose weights must come from the scope, and reports which of them are trainable.
void finish(const ImportOptions& options, const Program& program, const std::string& file);

}  // namespace refluent::importers
