#pragma once

#include "ops/indexing.h"
#include "ops/support.h"

namespace refluent::inline ops {

/// A selection as rows of a matrix: the axes that the index leaves alone at the end make up each row.
struct SelectedRows {
  SelectedRows(const Selection& selection, const Operand& new_values);

  /// The array that was selected from, as such rows.
  Variable base(const Variable& x) const { return reshaped(x, joined({product(outer)}, inner)); }
  /// The result of an op of the trait kUpdate, in the shape of `x`.
  Variable updated(const Variable& x, OpKind kind, ir::Attributes attributes) const {
    return reshaped(emit(kind, {base(x), values, rows}, std::move(attributes)), x.sizes());
  }

  Sizes outer;
  Sizes inner;
  Variable rows;    // The number of each selected row.
  Variable values;  // A row for each of those.
};

}  // namespace refluent::inline ops
