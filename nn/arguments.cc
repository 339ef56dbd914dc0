#include "nn/arguments.h"

#include <algorithm>
#include <limits>

#include "ops/elementwise.h"
#include "program/weak_types.h"

namespace refluent::nn::internal {
namespace {

void require_given(std::string_view what, const Variable& x) { require(x.valid(), "{} is missing.", what); }

}  // namespace

std::string type_name(const Variable& x) { return to_string(ir::Type{x.dtype(), x.shape()}); }

void require_float(std::string_view what, const Variable& x) {
  require_given(what, x);
  require(is_float(x.dtype()), "{} is {}, but must be a float. Convert it with astype.", what, to_string(x.dtype()));
}

void require_integer(std::string_view what, const Variable& x) {
  require_given(what, x);
  require(is_integer(x.dtype()), "{} must be int32 or int64, not {}.", what, to_string(x.dtype()));
}

void require_rank(std::string_view what, const Variable& x, int least, int most, std::string_view layout) {
  require_given(what, x);
  require(least <= x.rank() && x.rank() <= most, "{} is {}, but must be {}.", what, type_name(x), layout);
}

void require_shape(std::string_view what, const Variable& x, const Shape& shape) {
  require(ir::compatible({x.dtype(), x.shape()}, {x.dtype(), shape}), "{} has shape {}, but must have shape {}.", what,
          to_string(x.shape()), to_string(shape));
}

void require_weight(std::string_view what, const Variable& weight, const Variable& x, const Shape& shape) {
  require_given(what, weight);
  const bool adapts = is_float(weight.dtype()) && is_float(x.dtype()) && (ir::is_weak(weight) || ir::is_weak(x));
  require(adapts || weight.dtype() == x.dtype(), "{} is {}, but the input is {}. Convert one of them with astype.",
          what, to_string(weight.dtype()), to_string(x.dtype()));
  require(ir::compatible({x.dtype(), weight.shape()}, {x.dtype(), shape}),
          "{} has shape {}, but must have shape {} for the input {}.", what, to_string(weight.shape()),
          to_string(shape), type_name(x));
}

void allow_weight(std::string_view what, const Variable& weight, const Variable& x, const Shape& shape) {
  if (weight.valid()) require_weight(what, weight, x, shape);
}

void require_broadcasts_to(std::string_view what, const Variable& x, const Shape& shape) {
  const auto fits = [](int64_t from, int64_t to) { return from == to || from == 1 || std::min(from, to) == kUnknown; };
  require(x.shape().size() <= shape.size() && std::equal(x.shape().rbegin(), x.shape().rend(), shape.rbegin(), fits),
          "{} has shape {}, which does not broadcast to {}.", what, to_string(x.shape()), to_string(shape));
}

std::optional<double> require_scalar(std::string_view what, const Operand& value) {
  if (value.number) return std::visit([](auto number) { return static_cast<double>(number); }, *value.number);
  require_float(what, value.variable);
  require(std::ranges::all_of(value.variable.shape(), [](int64_t size) { return size == 1; }),
          "{} is {}, but must have one element.", what, type_name(value.variable));
  return std::nullopt;
}

Variable with_size_at_least(const Variable& x, const Size& size, int64_t least, const std::string& reason) {
  const std::optional<int64_t> known = size.known();
  if (!known) return check(x, size.scalar() >= least, reason);
  if (*known < least) ir::refuse(reason);
  return x;
}

Variable with_sizes(Variable x, int first, const Sizes& sizes, std::string_view rule) {
  const Program program = x.program();
  for (int axis = first; const Size& size : sizes) {
    if (!size.known() || x.shape()[axis] == kUnknown) {
      x = check(x, x.size(axis).in(program) == size.in(program), fmt::format("{}, but axis {} differs.", rule, axis));
    }
    ++axis;
  }
  return x;
}

ir::Integers for_each_axis(std::string_view what, const PerAxis<int64_t>& given, int axes, int64_t least) {
  for (const int64_t value : given.values) {
    require(value >= least, "{} is {}, but must be at least {}.", what, value, least);
    require(value <= std::numeric_limits<int32_t>::max(), "{} is {}, which is too great.", what, value);
  }
  return for_each_axis(what, given, axes);
}

}  // namespace refluent::nn::internal
