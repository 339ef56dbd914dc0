#pragma once

#include <set>
#include <string>

#include "kernels/device.h"
#include "passes/fragment.h"

namespace refluent::passes {

/// The names of the optimisations that can be switched off, in the order that they run.
const std::vector<std::string>& pass_names();

/// Specialises a fragment to its arguments, and runs every pass on the copy but those that are `disabled`.
Function optimize(const Fragment& fragment, std::span<const Fact> facts, const std::set<std::string>& disabled = {},
                  const kernels::Device* device = nullptr, std::shared_ptr<ir::Symbols> symbols = nullptr);

}  // namespace refluent::passes
