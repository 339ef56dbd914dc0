// Weak types, as in JAX: a float that follows from numbers, integers and bools alone has no type of its own.
//
// Such a value is built in the program's default type, and marked `Value::weak`. A literal keeps its digits, as a
// float64 constant that is converted. Where a weak float32 meets float64, the ops behind it are copied and retyped to
// float64, and whichever copy a run does not need is never computed. A block's argument has no ops behind it, so its
// block is retyped in place once it is complete, and the function that built it is not called again. The exception is
// the step of a scan or a while loop whose weak carry becomes float64, which control_flow.cc builds again.
#pragma once

#include "program/builder.h"

namespace refluent::ir {

inline bool is_weak(const Variable& x) { return Access::value(x)->weak; }

/// A weak constant of the float type `dtype`, which keeps all the digits of `elements`.
Variable weak_constant(const Program& program, const Array& elements, DType dtype);
Variable weak_scalar(const Program& program, Number number, DType dtype);

/// A number as an operand beside a typed value. In a block that may yet be retyped, it keeps its digits for that.
Variable literal(const Program& program, Number number, DType dtype);

/// `x` as a new value of another element type, which is weak only if asked. A weak `x` gains the digits that it lacked.
Variable convert(const Variable& x, DType dtype, bool weak = false);

/// `x` in float64, for the inner steps of an op that converts its result back with `cast`. This is no meeting with a
/// type: a weak `x` stays weak, and the ops behind it keep theirs.
Variable in_working_precision(const Variable& x);

/// Warns if a float with a type of its own is about to lose digits in an array of `dtype`.
void warn_if_narrowed(const Value* value, DType dtype);

/// Marks the results of a new primitive as weak, if it has float operands and they all are.
void inherit_weakness(const Op& op);

/// Appends an op that owns complete blocks to the innermost open block, and gives its results. First, the weak values
/// among its arguments, carries and branches' results take the types that they turned out to meet.
Values append_with_blocks(Graph& graph, Op draft);

}  // namespace refluent::ir
