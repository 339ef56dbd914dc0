// What a value inside blocks held during a run, and the fetch that is made of it.
#pragma once

#include <optional>

#include "executor/context.h"
#include "graph/ir.h"

namespace refluent::execution {

/// As the interpreter gives it. Each loop around the value adds one level of steps.
struct Record {
  Array array;  // Not valid in a branch that did not run.
  std::optional<std::vector<Record>> steps;
};

/// As a plan gives it. Each loop around the value adds one leading axis.
struct StackedRecord {
  Array array;
  /// Entry `n` says, for each step of the outer `n` loops, if the branches directly within them ran. It is not valid if
  /// there are no such branches.
  Arrays presence;
};

/// The sum of the records of a fetch's parts, with each level of steps stacked where their shapes allow.
Fetched assemble(Context& context, std::span<const Record> records, const ir::Value* first_part);
Fetched assemble(Context& context, std::span<const StackedRecord> records, const ir::Value* first_part);

}  // namespace refluent::execution
