#pragma once

#include <memory>
#include <string>

namespace refluent::ir {

/// One call that the user made. Every op that the call built shares it.
struct Source {
  std::string function;  // Such as "embedding".
  std::string file;      // Without its folder.
  int line = 0;
  std::shared_ptr<const Source> forward;  // For gradient ops: the call that they differentiate.
};

}  // namespace refluent::ir
