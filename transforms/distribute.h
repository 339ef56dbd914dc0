// Data parallelism for a loop of your own.
#pragma once

#include <optional>

#include "program/program.h"

namespace refluent {

/// How a loss combines the rows of a batch.
enum class RowReduction : uint8_t { kMean, kSum };

struct DataParallelOptions {
  /// Needed only if the program does not show it.
  std::optional<RowReduction> reduction = std::nullopt;
};

/// A copy of a training program, in which each rank feeds its own rows, along axis 0, to the inputs in `split`, and
/// every rank stores the update of the whole batch. Ranks must start from one state, and feed the other inputs alike.
/// It refuses a program whose ranks would drift apart.
Program data_parallel(const Program& program, const Variables& split, const DataParallelOptions& options = {},
                      Location location = Location::current());

}  // namespace refluent
