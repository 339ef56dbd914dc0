#pragma once

#include <optional>

#include "base/type.h"

namespace refluent {

/// While it lives, the float32 matrix products and convolutions that this thread builds round their operands and their
/// results to a narrow type. Every variable keeps the type that it would have had, and derivatives of any order have
/// narrow products too, wherever they are asked for. The innermost one decides.
class Autocast {
 public:
  explicit Autocast(DType dtype = DType::kBFloat16, bool enabled = true);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

  /// The type that products are built in now, if it is a narrow one.
  static std::optional<DType> current();

 private:
  std::optional<DType> outer_;
};

}  // namespace refluent
