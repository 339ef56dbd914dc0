// A plain interpreter of the primitives: the oracle for every pass and back end.
#pragma once

#include <span>

#include "graph/ir.h"

namespace refluent::kernels::reference {

/// The results of any op but kFused, control flow and those that a run is given, whose "sizes" are all numbers.
/// An op whose value is its first operand may be given that alone. A result may share an input's elements.
std::vector<Array> evaluate_all(ir::OpKind kind, std::span<const Array> inputs, const ir::Attributes& attributes);

/// The first of those.
inline Array evaluate(ir::OpKind kind, std::span<const Array> inputs, const ir::Attributes& attributes) {
  return evaluate_all(kind, inputs, attributes).front();
}

/// The same, into arrays of the results' types. It checks no types. An update's result may be its base.
void evaluate_into(ir::OpKind kind, std::span<const Array> inputs, const ir::Attributes& attributes,
                   std::span<const Array> outputs);

/// Applies an op to `count` adjacent elements of each operand. The output may be exactly an operand.
using ElementwiseLoop = void (*)(std::byte* output, const std::byte* const* operands, int64_t count);

/// The loop of an elementwise op, given the types of its last operand and its result.
ElementwiseLoop elementwise_loop(ir::OpKind kind, DType operand, DType result);

/// The place that an index stands for in an axis, where a negative one counts from the end. Throws if there is none.
int64_t wrap_index(int64_t index, int64_t size);

}  // namespace refluent::kernels::reference
