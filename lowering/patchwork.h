// A concatenation that is never made: regions read its pieces where they lie.
#pragma once

#include "lowering/view.h"

namespace refluent::execution {

struct Patch {
  Shape start;  // Within the whole.
  View view;
};

/// Patches that cover an array, none of them empty.
using Patchwork = std::vector<Patch>;

/// The result of a kConcat, a kPermute, or a kSlice whose step is 1.
Patchwork rearranged(const ir::Op& op, const std::vector<Patchwork>& operands, ir::Symbols& sizes);

}  // namespace refluent::execution
