#pragma once

#include "executor/context.h"
#include "lowering/plan.h"

namespace refluent::execution {

/// Takes and gives arrays in the device's memory. Each result that `commit_plan` writes is not valid.
Arrays run_plan(Context& context, Plan& plan, const Arrays& arguments);

/// Overwrites arguments with their updates. It must directly follow `run_plan`, and cannot fail.
void commit_plan(Context& context, Plan& plan);

}  // namespace refluent::execution
