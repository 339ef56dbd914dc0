#include "ops/sets.h"

#include "ops/elementwise.h"
#include "ops/reduction.h"
#include "ops/support.h"

namespace refluent {

Unique unique_all(const Input& x) {
  const Site site("unique", x.location);
  const Program program = x.program();
  const Variable elements = flattened(x);
  const Size count = elements.size(0);
  const Variables sorted = ir::emit_all(OpKind::kSort, {elements}, {{"axis", 0}});
  const Variable& order = sorted[1];
  const Variable positions = iota(program, count);
  const Variable starts_run = (sorted[0] != gathered(sorted[0], positions - 1, 0)) | (positions == 0);
  const Variable indices = gathered(order, flat_nonzero(starts_run), 0);
  const Variable runs = cumulative_sum(starts_run) - 1;
  const auto scattered = [&](const Variable& values, const Variable& places, const Size& size) {
    return emit(program, OpKind::kScatterAdd, {values, places}, {{"axis", 0}, {"batch", 0}}, {size});
  };
  return {.values = gathered(elements, indices, 0),
          .indices = indices,
          .inverse_indices = reshaped(scattered(runs, order, count), x.sizes()),
          .counts = scattered(program.ones({count}, DType::kInt64), runs, indices.size(0))};
}

}  // namespace refluent
