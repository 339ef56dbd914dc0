#pragma once

#include <string>

#include "control_flow/control_flow.h"
#include "graph/ir.h"

namespace refluent::ir {

struct CallOptions {
  /// Replaces the gradient of the body.
  GradientFunction gradient = nullptr;
  bool recompute = false;
  /// For a call of graph/calls.h.
  Attributes attributes = {};
};

/// One named op whose block is `body(arguments)`, as softmax, the norms and the losses are. It prints and draws as one
/// op, and is inlined when the program is planned, unless the device has a kernel for it. The body may capture values,
/// and assign parameters.
Variables call(const Program& program, const std::string& name, const Function& body, const Variables& arguments,
               const CallOptions& options = {});

}  // namespace refluent::ir
