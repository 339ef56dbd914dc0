// A mask says which elements of a value had a say in the targets; the gradient of the others is a structural zero. It
// broadcasts to the value's shape, and keeps size 1 wherever it can. It holds bools or counts, of which any above zero
// is true: counts can go through a linear op's own rule, and a loop can update them in place as it does the gradient.
// A variable that is not valid is true everywhere.
#pragma once

#include "graph/ir.h"
#include "program/program.h"

namespace refluent::ir {

Variable as_flags(const Variable& mask);
Variable as_counts(const Variable& mask);

Variable mask_union(const Variable& a, const Variable& b);
Variable mask_intersection(const Variable& a, const Variable& b);

/// Whether the mask may change along an axis of a value of this rank.
bool varies_along(const Variable& mask, int axis, int rank);

/// The sizes of `like` along the axes where the mask varies, and 1 along the others.
Sizes mask_sizes(const Variable& mask, const Variable& like);

/// The mask as counts of the rank of `like`, with its sizes along `axes` and wherever the mask varies.
Variable spread_along(const Variable& mask, const Variable& like, const Integers& axes);
/// The same along every axis.
Variable spread_over(const Variable& mask, const Variable& like);

/// Given the mask of `whole`, that of `reduced`, which broadcasts to it: true where any of an element's copies is.
Variable reduce_mask(const Variable& mask, const Variable& whole, const Variable& reduced);

}  // namespace refluent::ir
