// The checks that layers make on their arguments. Each refuses in the name of the current site.
#pragma once

#include <fmt/format.h>

#include <string_view>

#include "nn/per_axis.h"
#include "program/builder.h"

namespace refluent::nn::internal {

template <typename... Arguments>
void require(bool condition, fmt::format_string<Arguments...> reason, Arguments&&... arguments) {
  if (!condition) ir::refuse(fmt::format(reason, std::forward<Arguments>(arguments)...));
}

/// "f32[8,?]".
std::string type_name(const Variable& x);

void require_float(std::string_view what, const Variable& x);
void require_integer(std::string_view what, const Variable& x);
/// `layout` shows the axes that are expected, as in "[batch, channels, ...]".
void require_rank(std::string_view what, const Variable& x, int least, int most, std::string_view layout);
/// Refuses sizes that are known to differ.
void require_shape(std::string_view what, const Variable& x, const Shape& shape);
/// Refuses a weight that is missing, lacks the type of the input `x`, or is known to lack this shape. A weak
/// float has either type.
void require_weight(std::string_view what, const Variable& weight, const Variable& x, const Shape& shape);
/// The same, for one that may be left out.
void allow_weight(std::string_view what, const Variable& weight, const Variable& x, const Shape& shape);
/// Refuses a mask or a weight that would make an array of this shape larger.
void require_broadcasts_to(std::string_view what, const Variable& x, const Shape& shape);
/// Refuses a variable that is not a float of one element. Gives the number, if it is one.
std::optional<double> require_scalar(std::string_view what, const Operand& value);

/// `x`, if `size` is at least `least`. Otherwise an error: now if the size is known, and from a run if not.
Variable with_size_at_least(const Variable& x, const Size& size, int64_t least, const std::string& reason);

/// `x`, but a run fails unless its axes from `first` on have these sizes, as `rule` says. A size of 1 would otherwise
/// broadcast unnoticed. It is for the caller to refuse sizes that are known to differ.
Variable with_sizes(Variable x, int first, const Sizes& sizes, std::string_view rule);

/// One value for each of `axes` spatial axes.
template <typename T>
std::vector<T> for_each_axis(std::string_view what, const PerAxis<T>& given, int axes) {
  const std::vector<T>& values = given.values;
  if (values.size() == 1) return std::vector<T>(axes, values.front());
  require(std::ssize(values) == axes, "{} has {} values, for {} spatial axes. Give one for all, or one for each.", what,
          values.size(), axes);
  return values;
}

/// The same, where none may be below `least`, or so great that a window's arithmetic could overflow.
ir::Integers for_each_axis(std::string_view what, const PerAxis<int64_t>& given, int axes, int64_t least);

}  // namespace refluent::nn::internal
