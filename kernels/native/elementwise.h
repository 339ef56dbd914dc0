// The graph's elementwise ops, on a routine's vectors.
#pragma once

#include "graph/ir.h"
#include "kernels/native/builder.h"

namespace refluent::kernels::native {

/// A bool is an int32 mask in memory's terms, but an operand or a result may be a mask of either width. A narrow
/// float is a float32 everywhere but in memory.
Element element_of(DType dtype);
Access access_of(DType dtype);

/// `operand` is the type of the last one. The result is not valid if the op has no code for so many lanes.
Value elementwise(ir::OpKind kind, std::span<const Value> operands, DType operand, DType result);

/// Whether the op has code for any number of lanes.
bool has_vector_code(ir::OpKind kind, DType operand, DType result);

}  // namespace refluent::kernels::native
