#include "backward/cotangent.h"

#include "backward/masks.h"
#include "ops/creation.h"
#include "ops/elementwise.h"
#include "program/builder.h"

namespace refluent::ir {

Variable Cotangent::settled() const { return masked() && !applied ? where(as_flags(mask), value, 0) : value; }

Variable Cotangent::settled_or_zeros(const Variable& of) const { return present() ? settled() : zeros_like(of); }

Variable Cotangent::presence(const Program& program) const {
  return scalar_mask().valid() ? scalar_mask() : scalar(program, present(), DType::kBool);
}

Variable Cotangent::whole_mask(const Variable& of) const {
  return spread_over(present() ? mask : presence(of.program()), of);
}

Cotangent Cotangent::with_value(const Variable& other, bool is_applied) const {
  return {other, mask, is_applied, arrived, rows};
}

Cotangent Cotangent::only_where(const Variable& condition) const {
  const bool narrows_scalar = masks_elements() && condition.rank() == 0;
  return {value, mask_intersection(mask, condition), false,
          narrows_scalar ? mask_intersection(arrived, condition) : scalar_mask()};
}

Cotangent Cotangent::summed_to(const Variable& sum, bool keeps_unknown_axes) const {
  if (!masks_elements()) return already_masked(sum, mask);
  const auto is_summed = [&](int from_end) { return -from_end > sum.rank() || sum.shape().end()[from_end] == 1; };
  const Variable& given = rows && is_summed(rows->axis) ? rows->mask : mask;
  if (!given.valid()) return already_masked(sum, arrived);
  bool fits = given.rank() <= sum.rank();
  for (int axis = -given.rank(); fits && axis < 0; ++axis) {
    const int64_t size = sum.shape().end()[axis];
    fits = given.shape().end()[axis] == 1 || (size == kUnknown ? keeps_unknown_axes : size != 1);
  }
  return already_masked(sum, arrived, fits ? given : reduce_mask(given, value, sum));
}

Cotangent already_masked(const Variable& value, const Variable& scalar, const Variable& elements) {
  if (!elements.valid()) return {value, scalar, true, scalar};
  return {value, elements.rank() == 0 ? as_flags(elements) : elements, true, scalar};
}

Cotangent with_masks_of_sum(const Cotangent& a, const Cotangent& b, const Variable& sum) {
  if (!a.masked() || !b.masked()) return {sum};
  if (b.rows && !a.rows) return with_masks_of_sum(b, a, sum);
  const bool covers_rows = a.rows && !varies_along(b.mask, sum.rank() + a.rows->axis, sum.rank());
  if (covers_rows && b.mask.is(a.rows->mask)) return b.with_value(sum, true);
  Cotangent result{sum, mask_union(a.mask, b.mask), true};
  if (!result.masks_elements()) return result;
  result.arrived = mask_union(a.scalar_mask(), b.scalar_mask());
  if (covers_rows) result.rows = {a.rows->axis, mask_union(a.rows->mask, b.mask)};
  return result;
}

Cotangent operator+(const Cotangent& a, const Cotangent& b) {
  if (!a.present() || !b.present()) return a.present() ? a : b;
  if (a.masked() && a.mask.is(b.mask)) return a.with_value(add(a.value, b.value), a.applied && b.applied);
  const Variable first = a.settled();
  return with_masks_of_sum(a, b, add(first, b.settled()));
}

Variable any_arrived(const Cotangents& cotangents) {
  std::optional<Variable> any;
  for (const Cotangent& cotangent : cotangents) {
    if (cotangent.present()) any = any ? mask_union(*any, cotangent.scalar_mask()) : cotangent.scalar_mask();
  }
  return any.value_or(Variable());
}

}  // namespace refluent::ir
