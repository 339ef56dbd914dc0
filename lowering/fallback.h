#pragma once

#include <string>

#include "base/source.h"

namespace refluent::execution {

/// Warns that some work, which may be for a call, is done in a much slower way. A process hears each reason once.
void warn_of_fallback(const std::string& reason, const ir::Source* call = nullptr);

}  // namespace refluent::execution
