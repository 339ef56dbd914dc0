// Finds out why a step was not finite, by running it again.
#pragma once

#include <string>

#include "executor/executor.h"

namespace refluent::training {

/// Says where the first NaN or infinity that reaches the watched values arose, or nothing if they are finite. Every
/// rank must call it.
std::string find_cause(const Variables& watched, const Feed& feed, const Scope& scope, ExecutorOptions options,
                       std::optional<int64_t> seed);

}  // namespace refluent::training
