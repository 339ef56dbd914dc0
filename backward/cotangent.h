#pragma once

#include <optional>
#include <vector>

#include "program/variable.h"

namespace refluent::ir {

/// The gradient of the targets with respect to one value, while the sweep gathers it.
///
/// Its mask (backward/masks.h) is false where the value had no say: on the side that `where` did not select, outside a
/// slice, in a branch that did not run. The gradient there is exactly zero, and stays so when a rule multiplies it by
/// infinity. A scalar mask is a bool, and holds through any op. Others hold through all but products.
struct Cotangent {
  /// What the mask comes to when an axis is reduced. It is known for nothing when a gather picks from each row, as
  /// cross entropy does, and the mask itself is then seldom computed.
  struct Rows {
    int axis = 0;  // Counted from the end, so that broadcasting keeps it.
    Variable mask;
  };

  Variable value;  // Not valid if no gradient arrives at all.
  Variable mask = {};
  /// Whether `value` is zero already wherever the mask is false. If not, it may hold anything there.
  bool applied = false;
  /// Beside a mask of elements: a scalar that is false only if all of them are. It outlives the mask.
  Variable arrived = {};
  std::optional<Rows> rows = std::nullopt;

  bool present() const { return value.valid(); }
  bool masked() const { return mask.valid(); }
  bool masks_elements() const { return masked() && mask.rank() > 0; }
  Variable scalar_mask() const { return masks_elements() ? arrived : mask; }

  /// The gradient itself. It must be present.
  Variable settled() const;
  /// The gradient itself, or zeros like `of`.
  Variable settled_or_zeros(const Variable& of) const;
  /// A bool scalar that is false only if the whole gradient is masked or absent.
  Variable presence(const Program& program) const;
  /// The mask as counts in the whole shape of `of`, even if there is none or the gradient is absent.
  Variable whole_mask(const Variable& of) const;

  /// The same masks on another value, such as this one times a slope.
  Cotangent with_value(const Variable& other, bool is_applied) const;
  /// The same, masked also where `condition` is false.
  Cotangent only_where(const Variable& condition) const;
  /// The masks of a sum of this gradient over some axes, on `sum`, which broadcasts to its shape. An axis of
  /// unknown size may turn out to be one of those, unless `keeps_unknown_axes`.
  Cotangent summed_to(const Variable& sum, bool keeps_unknown_axes = false) const;
};

using Cotangents = std::vector<Cotangent>;

/// The masks that a sum of two gradients has, on `sum`, which was made from the settled values.
Cotangent with_masks_of_sum(const Cotangent& a, const Cotangent& b, const Variable& sum);

Cotangent operator+(const Cotangent& a, const Cotangent& b);

/// A gradient that is zero already where its masks are false. Either mask may be not valid.
Cotangent already_masked(const Variable& value, const Variable& scalar, const Variable& elements = {});

/// A scalar that is false only if every one of the gradients is masked or absent.
Variable any_arrived(const Cotangents& cotangents);

}  // namespace refluent::ir
