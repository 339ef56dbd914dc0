#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "program/program.h"

namespace refluent {

/// A value of a program, or its name.
using ValueOrName = std::variant<Variable, std::string>;

/// Applies `model` to values of another program, and gives its outputs there, or else the values in `outputs`. The keys
/// name the model's inputs, or any values that are to be replaced. The parameters that are needed join that program.
Variables inline_program(const Program& model, const std::map<std::string, Variable>& inputs,
                         const std::optional<std::vector<ValueOrName>>& outputs = std::nullopt,
                         Location location = Location::current());

}  // namespace refluent
