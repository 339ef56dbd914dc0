#pragma once

#include <vector>

#include "backward/sweep.h"

namespace refluent::ir {

/// Which masks the gradient of a loop carries from step to step. That must be settled before the step is built, and
/// each costs something at every step, so this foresees where one can be false and a slope lies behind it.
struct CarriedMasks {
  bool scalar = false;
  bool elements = false;
};

/// One for each of the loop's carries.
std::vector<CarriedMasks> foresee_masks(const Reversal& reversal);

}  // namespace refluent::ir
