#include "nn/embedding.h"

#include "nn/arguments.h"
#include "ops/ops.h"

namespace refluent::nn {

using internal::require;

Variable embedding(const Input& ids, const Variable& weight, const EmbeddingOptions& options) {
  const ir::Site site("embedding", ids.location);
  internal::require_integer("the ids", ids);
  internal::require_rank("the weight", weight, 2, 2, "[count, width]");
  const Size count = weight.size(0);
  if (options.padding_idx && count.known()) {
    require(-*count.known() <= *options.padding_idx && *options.padding_idx < *count.known(),
            "padding_idx is {}, but the weight has {} rows.", *options.padding_idx, *count.known());
  }
  // `take` alone would count a negative id from the end.
  Variable rows = take(weight, check(ids, ids >= 0, "an id is negative."), 0);
  if (!options.padding_idx) return rows;
  const Size padding = *options.padding_idx < 0 ? count + *options.padding_idx : Size(*options.padding_idx);
  return where(expand_dims(ids == padding.in(ids.program()), -1), stop_gradient(rows), rows);
}

Variable one_hot(const Input& ids, const std::optional<Size>& num_classes) {
  const ir::Site site("one_hot", ids.location);
  internal::require_integer("the ids", ids);
  const Size classes = num_classes ? *num_classes : Size(max(ids)) + 1;
  require(classes.known().value_or(0) >= 0, "num_classes is {}, but must not be negative.",
          classes.known().value_or(0));
  const Program program = ids.program();
  const Variable checked =
      check(ids, (ids >= 0) & (ids < classes.in(program)), "an id is negative, or not less than num_classes.");
  return astype(expand_dims(checked, -1) == arange(program, classes), DType::kInt64);
}

}  // namespace refluent::nn
