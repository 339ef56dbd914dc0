#pragma once

#include "inspect/gradient_check.h"

namespace refluent::inspect {

/// After the check has failed at `options.order`: a sentence that names the op whose operands' derivatives agree with
/// finite differences, but whose result's do not. It is empty if the search finds none.
std::string find_faulty_op(const Program& program, const Fetch& target, const std::vector<Fetch>& inputs,
                           const Feed& feed, const GradientCheckOptions& options);

}  // namespace refluent::inspect
