#include "ops/creation.h"

#include <cmath>

#include "ops/elementwise.h"
#include "ops/manipulation.h"
#include "ops/support.h"
#include "program/weak_types.h"

namespace refluent {

namespace {

void require_scalars(const std::vector<Operand>& operands) {
  for (const Operand& operand : operands) {
    if (!operand.number && operand.variable.rank() != 0) {
      refuse("a bound or a step must be a number or a scalar, not " + type_text(operand.variable));
    }
  }
}

/// Weak, unless the operand has a float type of its own.
Variable wide(const Program& program, const Operand& operand) {
  return cast(program, operand, Promotion{DType::kFloat64, float_promotion(program, {operand}).weak});
}

/// The result of float64 arithmetic, in the type that was asked for or else in that of the bounds.
Variable narrowed(const Variable& values, std::optional<DType> asked, Promotion of_bounds) {
  return asked ? astype(values, numeric(*asked)) : cast(values.program(), values, of_bounds);
}

/// How many floats `arange` gives.
Size count_steps(const Program& program, const Operand& start, const Operand& stop, const Operand& step) {
  constexpr double kLimit = 0x1p62;
  const std::string message = "the number of elements must be finite";
  if (start.number && stop.number && step.number) {
    const double count = std::ceil((to_double(*stop.number) - to_double(*start.number)) / to_double(*step.number));
    if (std::isnan(count) || count > kLimit) refuse(message);
    return static_cast<int64_t>(std::max(count, 0.0));
  }
  const Variable count = ceil((wide(program, stop) - wide(program, start)) / wide(program, step));
  return astype(maximum(check(count, count <= kLimit, message), 0), DType::kInt64);
}

/// For each element of a matrix, the number of the diagonal that it lies on.
Variable diagonal_numbers(const Program& program, const Size& rows, const Size& columns) {
  return iota(program, columns) - expand_dims(iota(program, rows), 1);
}

Variable diagonal_numbers(const Variable& x) {
  if (x.rank() < 2) refuse("it needs a matrix or a stack of them, not " + type_text(x));
  return diagonal_numbers(x.program(), x.size(-2), x.size(-1));
}

}  // namespace

Variable asarray(const Program& program, const Array& array, std::optional<DType> dtype, Location location) {
  const Site site("asarray", location);
  return program.constant(dtype ? array.astype(*dtype) : array);
}

Variable full(const Program& program, const Sizes& shape, const Operand& value, std::optional<DType> dtype) {
  const Site site("full", value.location);
  for (const Size& size : shape) {
    if (size.known()) non_negative(size, "a size");
  }
  if (dtype) return program.full(shape, value, dtype);
  return broadcast_to(cast(program, value, promotion(program, {value})), shape);
}

Variable zeros(const Program& program, const Sizes& shape, std::optional<DType> dtype, Location location) {
  const Site site("zeros", location);
  return full(program, shape, 0.0, dtype);
}

Variable ones(const Program& program, const Sizes& shape, std::optional<DType> dtype, Location location) {
  const Site site("ones", location);
  return full(program, shape, 1.0, dtype);
}

Variable empty(const Program& program, const Sizes& shape, std::optional<DType> dtype, Location location) {
  const Site site("empty", location);
  return zeros(program, shape, dtype);
}

Variable full_like(const Input& x, const Operand& value, std::optional<DType> dtype) {
  const Site site("full_like", x.location);
  if (!dtype && ir::is_weak(x)) return broadcast_to(stored_as(x, value), x.sizes());
  return full(x.program(), x.sizes(), value, dtype.value_or(x.dtype()));
}

Variable zeros_like(const Input& x, std::optional<DType> dtype) {
  const Site site("zeros_like", x.location);
  return full_like(x, false, dtype);
}

Variable ones_like(const Input& x, std::optional<DType> dtype) {
  const Site site("ones_like", x.location);
  return full_like(x, true, dtype);
}

Variable empty_like(const Input& x, std::optional<DType> dtype) {
  const Site site("empty_like", x.location);
  return zeros_like(x, dtype);
}

Variable arange(const Program& program, const Operand& start, const Operand& stop, const ArangeOptions& options) {
  const Site site("arange", start.location);
  const Operand& step = options.step;
  require_scalars({start, stop, step});
  const std::string zero_step = "the step cannot be zero";
  if (step.number && to_double(*step.number) == 0) refuse(zero_step);

  const Promotion given = promotion(program, {start, stop, step});
  if (is_float(given.dtype)) {
    const Variable positions = iota(program, count_steps(program, start, stop, step));
    const Variable values = wide(program, start) + (wide(program, positions) * wide(program, step));
    return narrowed(values, options.dtype, given);
  }
  Size stride = to_size(step);
  if (stride.known() == 0) refuse(zero_step);
  if (!stride.known()) stride = check(stride.scalar(), stride.scalar() != 0, zero_step);
  const Size first = to_size(start);
  // Negating twice makes the division round up.
  Variable values = iota(program, Size::max(0 - ((first - to_size(stop)) / stride), 0));
  if (stride.known() != 1) values *= to_operand(stride);
  if (first.known() != 0) values += to_operand(first);
  return cast(values, numeric(options.dtype.value_or(DType::kInt64)));
}

Variable arange(const Program& program, const Size& count, Location location) {
  const Site site("arange", location);
  return iota(program, Size::max(count, 0));
}

Variable linspace(const Program& program, const Operand& start, const Operand& stop, const Size& count,
                  const LinspaceOptions& options) {
  const Site site("linspace", start.location);
  require_scalars({start, stop});
  const Variable positions = iota(program, non_negative(count, "the number of elements"));
  const Operand intervals = to_operand(Size::max(options.endpoint ? count - 1 : count, 1));
  const Variable first = wide(program, start);
  const Variable last = wide(program, stop);
  const Variable values = where(positions == intervals, last, first + (positions * ((last - first) / intervals)));
  return narrowed(values, options.dtype, float_promotion(program, {start, stop}));
}

Variable eye(const Program& program, const Size& rows, const EyeOptions& options, Location location) {
  const Site site("eye", location);
  const Size columns = options.columns.value_or(rows);
  const Variable diagonals = diagonal_numbers(program, non_negative(rows, "the number of rows"),
                                              non_negative(columns, "the number of columns"));
  return cast(program, diagonals == to_operand(options.k),
              options.dtype ? Promotion{*options.dtype} : float_promotion(program, {}));
}

Variable tril(const Input& x, const Size& k) {
  const Site site("tril", x.location);
  return where(diagonal_numbers(x) <= to_operand(k), x, false);
}

Variable triu(const Input& x, const Size& k) {
  const Site site("triu", x.location);
  return where(diagonal_numbers(x) >= to_operand(k), x, false);
}

Variables meshgrid(const Variables& vectors, GridIndexing indexing, Location location) {
  const Site site("meshgrid", location);
  const int rank = static_cast<int>(vectors.size());
  const bool swaps = indexing == GridIndexing::kCartesian && rank > 1;
  Variables lines;
  for (int i = 0; i < rank; ++i) {
    if (vectors[i].rank() != 1) refuse("it takes vectors, not " + type_text(vectors[i]));
    lines.push_back(expand_dims(vectors[i], other_axes({swaps && i < 2 ? 1 - i : i}, rank)));
  }
  return broadcast_arrays(lines);
}

}  // namespace refluent
