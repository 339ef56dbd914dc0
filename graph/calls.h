// The calls whose meaning is fixed, so that a device may run a kernel of its own in place of the body. The body stays
// the reference, the fallback, and the source of every derivative that has no such call.
#pragma once

#include "graph/op_table.h"

namespace refluent::ir {

struct CallInfo {
  std::string_view name;
  std::string_view attributes;  // Besides "name", separated by spaces.
  size_t arrays;                // How many of its first operands hold rows. The rest are weights, which all rows share.
  /// Checks all that a kernel relies on, as a primitive's type rule does.
  Types (*rule)(const Signature&);
  /// It stands for matrix products. Its operands' leading axes broadcast, it passes no mask of a gradient, and its
  /// kernel may read operands that its body does not.
  bool is_product = false;
};

std::span<const CallInfo> known_calls();
/// Null for any other name, such as that of a user's function.
const CallInfo* find_call(std::string_view name);
bool is_product_call(const Op& op);

}  // namespace refluent::ir
