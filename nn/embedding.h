#pragma once

#include "program/variable.h"

namespace refluent::nn {

struct EmbeddingOptions {
  /// A row that is read like any other, but gets no gradient. It counts from the end if negative.
  std::optional<int64_t> padding_idx = std::nullopt;
};

/// The row of weight[count, width] for each id. An id that is negative or too great is an error.
Variable embedding(const Input& ids, const Variable& weight, const EmbeddingOptions& options = {});

/// int64 zeros along a new last axis, with a 1 at each id. By default there is one more class than the greatest id.
Variable one_hot(const Input& ids, const std::optional<Size>& num_classes = std::nullopt);

}  // namespace refluent::nn
