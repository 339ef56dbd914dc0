#include "ops/matrices.h"

#include <limits>

#include "ops/elementwise.h"
#include "ops/manipulation.h"
#include "ops/reduction.h"

namespace refluent::inline ops {
namespace {

Variable part(const Variable& a, int axis, const Size& first, const Size& last) {
  const bool is_whole = first.known() == 0 && last.known() == a.shape()[axis];
  return is_whole ? a : sliced(a, axis, first, last - first);
}

}  // namespace

Variable rows_of(const Variable& a, const Size& first, const Size& last) { return part(a, a.rank() - 2, first, last); }

Variable columns_of(const Variable& a, const Size& first, const Size& last) {
  return part(a, a.rank() - 1, first, last);
}

Variable as_row(const Variable& vectors) { return expand_dims(vectors, -2); }
Variable as_column(const Variable& vectors) { return expand_dims(vectors, -1); }

Variable on_diagonal(const Variable& a) {
  const Variable rows = as_column(iota(a.program(), a.size(-2)));
  return rows == iota(a.program(), a.size(-1));
}

double epsilon_of(DType dtype) {
  return dtype == DType::kFloat32 ? std::numeric_limits<float>::epsilon() : std::numeric_limits<double>::epsilon();
}

Variable resolution_of(const Variable& values) {
  std::vector<PadWidth> widths(values.rank());
  widths.back().after = 1;  // There may be no values.
  const Variable greatest = max(pad(abs(stop_gradient(values)), widths), {.axis = -1, .keepdims = true});
  const Variable count = cast(values.size(-1).in(values.program()), values.dtype());
  return greatest * (epsilon_of(values.dtype()) * (16 + (2 * sqrt(count))));
}

}  // namespace refluent::inline ops
