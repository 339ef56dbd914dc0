// How a value of a whole batch follows from its values on parts of the batch.
#pragma once

#include <map>
#include <string>

#include "executor/executor.h"
#include "graph/ir.h"

namespace refluent::transforms {

enum class Reduction : uint8_t {
  kMean,  // Also a value that the rows have no say in, and a mean plus such a value.
  kSum,
  kUnknown,
};

struct Inputs {
  /// The shapes of the arrays that are split along axis 0.
  std::map<std::string, Shape> split;
  Feed fixed;
};

struct Reduced {
  Reduction reduction = Reduction::kUnknown;
  /// A mean may divide by a total other than that of the rows, as cross entropy does by its labels' weights.
  ir::Values totals = {};
};

/// What the program shows of the sum of a value's elements. The value lies outside blocks. `alike` are values that will
/// be the same on every rank, whatever they are computed from.
Reduced find_reduction(const Program& program, const ir::Value* value, const Inputs& inputs,
                       const ir::Values& alike = {});

/// Whether the op is a call of `nn::batch_norm`, whose statistics are each rank's own by definition.
bool is_batch_norm(const ir::Op& op);

}  // namespace refluent::transforms
