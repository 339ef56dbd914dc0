// What the implementations of the ops share. Unlike a public op, these return their argument if there is nothing to do.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/axes.h"
#include "program/builder.h"

// Inline, so that the ops use these names unqualified, while no other layer can clash with them.
namespace refluent::inline ops {

using ir::emit;
using ir::Integers;
using ir::OpKind;
using ir::refuse;
using ir::Site;

/// "float32 [8, ?]".
std::string type_text(const Variable& x);

/// The program of the first variable. It is an error if there are only numbers.
Program program_of(const std::vector<Operand>& operands);

/// The elements, if the variable is a constant.
const Array* constant_of(const Variable& x);

// Element types.

/// The type that an op computes in. It is weak if no operand has a float type of its own: see program/weak_types.h.
struct Promotion {
  DType dtype;
  bool weak = false;
};
Promotion promotion(const Program& program, const std::vector<Operand>& operands);
/// The same, for an op that computes in floats whatever it is given.
Promotion float_promotion(const Program& program, const std::vector<Operand>& operands);
/// The type in which to compare operands, where the integers among them keep their digits.
Promotion comparison_promotion(const Program& program, const std::vector<Operand>& operands);

/// Returns `dtype`, and refuses bool.
DType numeric(DType dtype);
Variable cast(const Variable& x, DType dtype);
Variable cast(const Program& program, const Operand& operand, DType dtype);
Variable cast(const Program& program, const Operand& operand, Promotion type);
Variable to_float(const Variable& x);
/// `x`, but if it is a weak float, in the type that it takes beside `other`. Either may be left out.
Variable beside(const Variable& x, const Variable& other);
/// Integers as int64. `what` names them in the error if they are not integers.
Variable to_indices(const Variable& x, std::string_view what = "indices");
/// Each variable, in the type that they all promote to.
Variables promoted(const Variables& variables);
/// `values` in the type of the array that will hold them. It refuses to put floats into integers, or either into bools,
/// and warns if floats lose digits.
Variable stored_as(const Variable& destination, const Operand& values);
double to_double(Number number);

// Sizes.

Operand to_operand(const Size& size);
/// An integer or an integer scalar.
Size to_size(const Operand& operand);
Size product(const Sizes& sizes);
Sizes sizes_along(const Variable& x, const Integers& axes);
/// The product of those.
inline Size count_along(const Variable& x, const Integers& axes) { return product(sizes_along(x, axes)); }
Sizes joined(Sizes first, const Sizes& second);
/// The size that two broadcast to. One that is not known is checked when its array is broadcast.
Size broadcast_size(const Size& a, const Size& b);
/// Returns `size`. It is an error if it is negative, now or when it becomes known.
Size non_negative(const Size& size, const std::string& what);
/// Returns `x`. It is an error unless the sizes are equal, now or when they become known.
Variable require_equal(const Variable& x, const Size& a, const Size& b, const std::string& message);

// Axes.

/// From `first` up to but without `last`.
Integers axis_range(int64_t first, int64_t last);
/// The axes of an array of this rank that are not among `axes`, ascending.
Integers other_axes(const Integers& axes, int rank);
Integers joined(Integers first, const Integers& second);

// Primitives.

Variable iota(const Program& program, const Size& count);
Variable reshaped(const Variable& x, const Sizes& sizes);
Variable permuted(const Variable& x, const Integers& axes);
Variable moved(const Variable& x, int source, int destination);
/// Joins the axes from `first` up to but without `last` into one, which has size 1 if there are none.
Variable merged(const Variable& x, int first, int last);
inline Variable flattened(const Variable& x) { return merged(x, 0, x.rank()); }
Variable sliced(const Variable& x, int axis, const Size& start, const Size& count, int64_t step = 1);
/// A vector, shaped to broadcast along one axis of an array of this rank. Nothing, if it is left out.
Variable along(const Variable& vector, int axis, int rank);
Variable gathered(const Variable& x, const Variable& indices, int axis, int batch = 0);

/// A vector that holds each position of the vector `counts` as many times as it says. `total` is their sum.
Variable repeated_positions(const Variable& counts, const Size& total);
/// The positions of the elements that are not zero in the flattened `x`.
Variable flat_nonzero(const Variable& x);

/// `x` to a positive power, with every derivative 0 where `x` is 0. This gives a norm its gradient at the origin.
Variable pow_flat_at_zero(const Variable& x, double exponent);

/// `result`, or a new value with the same elements if it is `argument` itself.
Variable fresh(const Variable& result, const Variable& argument);

/// `assign`, for a running statistic: ranks average it, where they would refuse any other update from their own rows.
Variable assign_statistic(const Variable& parameter, const Variable& value);

}  // namespace refluent::inline ops
