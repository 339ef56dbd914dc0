// Mends what converters and editors leave in a model.
#pragma once

#include "interop/onnx/model.h"

namespace refluent::importers::onnx {

/// Puts each operation after those whose outputs it reads. It moves none that is there already.
void sort_operations(Graph& graph);

/// Removes the operations and tensors that no output depends on, and such inputs too if we lack their types.
void drop_unused(Graph& model);

}  // namespace refluent::importers::onnx
