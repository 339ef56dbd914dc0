#pragma once

#include "interop/onnx/model.h"

namespace refluent::importers::onnx {

/// Everything in a model that cannot be imported. Its operations must be in order.
Unsupported survey(const Graph& model);

}  // namespace refluent::importers::onnx
