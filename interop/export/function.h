#pragma once

#include "passes/fragment.h"
#include "program/program.h"

namespace refluent::exporters {

/// What a program's outputs need, with no unsigned types, and no calls but a kFused for each that ONNX has an op for.
struct Function {
  passes::Function graph;
  /// For each of its arguments: the program's input or parameter.
  std::vector<const ir::Value*> arguments;
};

/// One error lists everything that ONNX cannot express. `narrows` makes every float64 a float32.
Function exportable_function(const Program& program, bool narrows);

}  // namespace refluent::exporters
