#pragma once

#include <string>

#include "control_flow/control_flow.h"

namespace refluent::ir {

struct CallOptions {
  /// Replaces the gradient of the body.
  GradientFunction gradient = nullptr;
  bool recompute = false;
};

/// One named op whose block is `body(arguments)`, as softmax, the norms and the losses are. It prints and draws as one
/// op, and is inlined when the program is planned. The body may capture values, and assign parameters.
Variables call(const Program& program, const std::string& name, const Function& body, const Variables& arguments,
               const CallOptions& options = {});

}  // namespace refluent::ir
