#include "ops/support.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/elementwise.h"
#include "ops/reduction.h"
#include "program/weak_types.h"

namespace refluent {

std::vector<int64_t> Axes::resolve(int rank) const {
  if (!listed_) return axis_range(0, rank);
  std::vector<int64_t> axes;
  for (const int64_t listed : *listed_) {
    const int axis = ir::normalize_axis(listed, rank);
    if (std::ranges::find(axes, axis) != axes.end()) ir::refuse("axis " + std::to_string(axis) + " is given twice");
    axes.push_back(axis);
  }
  return axes;
}

inline namespace ops {

std::string type_text(const Variable& x) { return to_string(x.dtype()) + " " + to_string(x.shape()); }

Program program_of(const std::vector<Operand>& operands) {
  for (const Operand& operand : operands) {
    if (!operand.number) return operand.variable.program();
  }
  refuse("at least one operand must be a variable");
}

const Array* constant_of(const Variable& x) { return ir::constant_of(ir::read(x.program(), x)); }

Promotion promotion(const Program& program, const std::vector<Operand>& operands) {
  const DType dtype = result_type(operands);
  if (!is_float(dtype)) return {dtype};
  bool has_floats = false;
  for (const Operand& x : operands) {
    if (x.number || !is_float(x.variable.dtype())) continue;
    if (!ir::is_weak(x.variable)) return {dtype};
    has_floats = true;
  }
  return {has_floats ? dtype : program.default_dtype(), true};
}

Promotion float_promotion(const Program& program, const std::vector<Operand>& operands) {
  const Promotion type = promotion(program, operands);
  return is_float(type.dtype) ? type : Promotion{program.default_dtype(), true};
}

Promotion comparison_promotion(const Program& program, const std::vector<Operand>& operands) {
  const Promotion type = promotion(program, operands);
  const auto holds_integers = [](const Operand& x) { return !x.number && is_integer(x.variable.dtype()); };
  if (!is_float(type.dtype) || std::ranges::none_of(operands, holds_integers)) return type;
  // Even float64 rounds integers above 2^53. A number that is so large is whole, and can be compared as one.
  const auto is_whole = [](const Operand& x) {
    if (!x.number) return !is_float(x.variable.dtype());
    const double value = to_double(*x.number);
    return value == std::trunc(value) && std::abs(value) < 0x1p63;
  };
  return {std::ranges::all_of(operands, is_whole) ? DType::kInt64 : DType::kFloat64};
}

DType numeric(DType dtype) {
  if (dtype == DType::kBool) refuse("it takes floats or integers, not bool. Convert with astype, or use a logical op");
  return dtype;
}

Variable cast(const Variable& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  // A weak value that is narrowed still has its digits behind it.
  return ir::convert(x, dtype, ir::is_weak(x) && is_float(dtype) && size_of(dtype) < size_of(x.dtype()));
}

Variable cast(const Program& program, const Operand& operand, DType dtype) {
  return operand.number ? ir::scalar(program, *operand.number, dtype) : cast(operand.variable, dtype);
}

Variable cast(const Program& program, const Operand& operand, Promotion type) {
  if (operand.number) return (type.weak ? ir::weak_scalar : ir::literal)(program, *operand.number, type.dtype);
  if (!type.weak) return cast(operand.variable, type.dtype);
  return operand.variable.dtype() == type.dtype ? operand.variable : ir::convert(operand.variable, type.dtype, true);
}

Variable beside(const Variable& x, const Variable& other) {
  if (!x.valid() || !other.valid() || !ir::is_weak(x) || !is_float(other.dtype())) return x;
  return cast(x.program(), x, promotion(x.program(), {x, other}));
}

Variable to_float(const Variable& x) { return cast(x.program(), x, float_promotion(x.program(), {x})); }

Variable to_indices(const Variable& x, std::string_view what) {
  if (!is_integer(x.dtype())) {
    refuse(std::string(what) + " must be integers, not " + type_text(x) + ". Convert them with astype");
  }
  return cast(x, DType::kInt64);
}

Variables promoted(const Variables& variables) {
  if (variables.empty()) refuse("it needs at least one array");
  const Program program = variables.front().program();
  const Promotion type = promotion(program, {variables.begin(), variables.end()});
  Variables results;
  for (const Variable& x : variables) results.push_back(cast(program, x, type));
  return results;
}

Variable stored_as(const Variable& destination, const Operand& values) {
  const DType dtype = destination.dtype();
  if (!values.number) {
    const DType given = values.variable.dtype();
    if ((is_float(given) && !is_float(dtype)) || (is_integer(given) && dtype == DType::kBool)) {
      refuse("an array of " + to_string(dtype) + " cannot hold values of " + to_string(given) +
             ". Convert one of them with astype");
    }
    ir::warn_if_narrowed(ir::Access::value(values.variable), dtype);
  }
  const Program program = destination.program();
  return cast(program, values, Promotion{dtype, promotion(program, {destination, values}).weak});
}

double to_double(Number number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number);
}

Operand to_operand(const Size& size) {
  const std::optional<int64_t> known = size.known();
  return known ? Operand(*known) : Operand(size.scalar());
}

Size to_size(const Operand& operand) {
  if (!operand.number) return operand.variable;
  if (const auto* integer = std::get_if<int64_t>(&*operand.number)) return *integer;
  if (const auto* flag = std::get_if<bool>(&*operand.number)) return *flag;
  refuse("a count must be an integer, not the float " + std::to_string(to_double(*operand.number)));
}

Size product(const Sizes& sizes) {
  if (sizes.empty()) return 1;
  if (std::ranges::any_of(sizes, [](const Size& size) { return size.known() == 0; })) return 0;
  return std::accumulate(sizes.begin() + 1, sizes.end(), sizes.front(), std::multiplies<>());
}

Sizes sizes_along(const Variable& x, const Integers& axes) {
  Sizes sizes;
  for (const int64_t axis : axes) sizes.push_back(x.size(static_cast<int>(axis)));
  return sizes;
}

Sizes joined(Sizes first, const Sizes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Size broadcast_size(const Size& a, const Size& b) {
  if (a.known() == 1) return b;
  if (b.known() == 1) return a;
  if (a.known() && b.known() && a.known() != b.known()) {
    refuse("sizes " + std::to_string(*a.known()) + " and " + std::to_string(*b.known()) + " do not broadcast");
  }
  if (a.known()) return a;
  if (b.known()) return b;
  return where(a.scalar() == 1, b.scalar(), a.scalar());
}

Size non_negative(const Size& size, const std::string& what) {
  const std::string message = what + " cannot be negative";
  const std::optional<int64_t> known = size.known();
  if (!known) return check(size.scalar(), size.scalar() >= 0, message);
  if (*known < 0) refuse(message + ", but it is " + std::to_string(*known));
  return size;
}

Variable require_equal(const Variable& x, const Size& a, const Size& b, const std::string& message) {
  if (!a.known() || !b.known()) return check(x, to_operand(a) == to_operand(b), message);
  if (a.known() != b.known()) refuse(message);
  return x;
}

Integers axis_range(int64_t first, int64_t last) {
  Integers axes;
  for (int64_t axis = first; axis < last; ++axis) axes.push_back(axis);
  return axes;
}

Integers other_axes(const Integers& axes, int rank) {
  Integers others = axis_range(0, rank);
  std::erase_if(others, [&](int64_t axis) { return std::ranges::find(axes, axis) != axes.end(); });
  return others;
}

Integers joined(Integers first, const Integers& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Variable iota(const Program& program, const Size& count) { return emit(program, OpKind::kIota, {}, {}, {count}); }

Variable reshaped(const Variable& x, const Sizes& sizes) { return emit(x.program(), OpKind::kReshape, {x}, {}, sizes); }

Variable permuted(const Variable& x, const Integers& axes) {
  return std::ranges::is_sorted(axes) ? x : emit(OpKind::kPermute, {x}, {{"axes", axes}});
}

Variable moved(const Variable& x, int source, int destination) {
  Integers axes = other_axes({source}, x.rank());
  axes.insert(axes.begin() + destination, source);
  return permuted(x, axes);
}

Variable merged(const Variable& x, int first, int last) {
  if (last - first == 1) return x;
  Sizes sizes = sizes_along(x, axis_range(0, first));
  sizes.push_back(product(sizes_along(x, axis_range(first, last))));
  return reshaped(x, joined(sizes, sizes_along(x, axis_range(last, x.rank()))));
}

Variable sliced(const Variable& x, int axis, const Size& start, const Size& count, int64_t step) {
  return emit(x.program(), OpKind::kSlice, {x}, {{"axis", axis}, {"step", step}}, {start, count});
}

Variable along(const Variable& vector, int axis, int rank) {
  if (!vector.valid() || axis >= rank - 1) return vector;
  return reshaped(vector, joined(vector.sizes(), Sizes(rank - 1 - axis, 1)));
}

Variable gathered(const Variable& x, const Variable& indices, int axis, int batch) {
  return emit(OpKind::kGather, {x, indices}, {{"axis", axis}, {"batch", batch}});
}

Variable repeated_positions(const Variable& counts, const Size& total) {
  return emit(OpKind::kSearchSorted, {cumulative_sum(counts), iota(counts.program(), total)}, {{"right", 1}});
}

Variable flat_nonzero(const Variable& x) {
  const Variable flags = flattened(cast(x, DType::kBool));
  const Array* constant = constant_of(x);
  if (constant == nullptr) return repeated_positions(flags, sum(flags));
  const Array known_flags = constant->astype(DType::kBool);
  return repeated_positions(flags, std::ranges::count(known_flags.values<bool>(), true));
}

Variable pow_flat_at_zero(const Variable& x, double exponent) {
  const Variable is_zero = x == 0;
  return where(is_zero, 0, pow(where(is_zero, 1, x), exponent));
}

Variable fresh(const Variable& result, const Variable& argument) {
  return result.is(argument) ? identity(argument) : result;
}

Variable assign_statistic(const Variable& parameter, const Variable& value) {
  Variable version = assign(parameter, value);
  ir::Access::value(version)->op->inputs[0]->op->attributes.set("statistic", 1);
  return version;
}

}  // namespace ops
}  // namespace refluent
