#include "ops/elementwise.h"
#include "ops/manipulation.h"
#include "ops/support.h"

namespace refluent {

namespace {

Variable pad_with_value(const Variable& x, int axis, const PadWidth& width, const Operand& value) {
  if (value.number && to_double(*value.number) == 0 && x.dtype() != DType::kBool) {
    return emit(x.program(), OpKind::kUnslice, {x}, {{"axis", axis}, {"step", 1}},
                {width.before, width.before + x.size(axis) + width.after});
  }
  const Variable fill = stored_as(x, value);
  const auto border = [&](const Size& size) {
    Sizes sizes = x.sizes();
    sizes[axis] = size;
    return broadcast_to(fill, sizes);
  };
  return concat({border(width.before), x, border(width.after)}, axis);
}

Variable pad_with_elements(const Variable& x, int axis, const PadWidth& width, PadMode mode) {
  const Size size = x.size(axis);
  if (size.known() == 0) refuse("axis " + std::to_string(axis) + " is empty, so only a constant can pad it");
  const Variable positions = iota(x.program(), width.before + size + width.after) - to_operand(width.before);
  if (mode == PadMode::kEdge) return gathered(x, clip(positions, {.min = 0, .max = to_operand(size - 1)}), axis);
  if (mode == PadMode::kWrap) return gathered(x, positions % to_operand(size), axis);
  const Operand period = to_operand(Size::max((size - 1) * 2, 1));
  const Variable phase = positions % period;
  return gathered(x, minimum(phase, period - phase), axis);
}

}  // namespace

Variable pad(const Input& x, const std::vector<PadWidth>& widths, const PadOptions& options) {
  const Site site("pad", x.location);
  if (widths.size() != 1 && std::ssize(widths) != x.rank()) {
    refuse("it needs one pair of widths, or one for each axis of " + type_text(x) + ", but got " +
           std::to_string(widths.size()));
  }
  if (!options.value.number && options.value.variable.rank() != 0) {
    refuse("the value must be a number or a scalar, not " + type_text(options.value.variable));
  }
  Variable result = x;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const PadWidth& given = widths[axis % widths.size()];
    if (given.before.known() == 0 && given.after.known() == 0) continue;
    const PadWidth width{non_negative(given.before, "a width"), non_negative(given.after, "a width")};
    result = options.mode == PadMode::kConstant ? pad_with_value(result, axis, width, options.value)
                                                : pad_with_elements(result, axis, width, options.mode);
  }
  return fresh(result, x);
}

}  // namespace refluent
