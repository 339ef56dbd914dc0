#pragma once

#include "program/variable.h"

namespace refluent::ir {

/// The gradient of the targets with respect to one value, while the sweep gathers it.
///
/// Its mask is false where the value had no say: on the side that `where` did not select, in a branch that did not run,
/// before a loop of no steps. The gradient there is exactly zero, and stays so when a rule multiplies it by infinity.
/// A mask broadcasts to the value's shape. A scalar one holds through any op, and others through elementwise ops and
/// rearrangements.
struct Cotangent {
  Variable value;      // Not valid if no gradient arrives at all.
  Variable mask = {};  // Not valid if it would be true everywhere.
  /// Whether `value` is zero already wherever the mask is false. If not, it may hold anything there.
  bool applied = false;
  /// Beside a mask of elements: a scalar that is false only if all of them are. It outlives the mask.
  Variable arrived = {};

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
  /// The mask in the whole shape of `of`, even if there is none or the gradient is absent.
  Variable whole_mask(const Variable& of) const;
  /// The same, masked also where `condition` is false.
  Cotangent only_where(const Variable& condition) const;
};

Cotangent operator+(const Cotangent& a, const Cotangent& b);

/// A gradient that is zero already where its masks are false. Either mask may be not valid.
Cotangent already_masked(const Variable& value, const Variable& scalar, const Variable& elements = {});

Variable zeros_like(const Variable& x);

}  // namespace refluent::ir
