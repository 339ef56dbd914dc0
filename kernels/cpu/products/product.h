#pragma once

#include "kernels/cpu/compile.h"
#include "kernels/cpu/offsets.h"

namespace refluent::kernels::cpu {

/// A batch of products c = a b, with none of its sizes zero. The rows and the depth may each stand for several axes of
/// an array, so that a convolution is such a product with nothing copied. The columns of `c` are contiguous.
struct Product {
  int64_t batches() const { return c_batch.size(); }
  int64_t rows() const { return c_rows.size(); }
  int64_t depth() const { return a_depth.size(); }

  DType dtype = DType::kFloat32;
  Offsets a_batch, b_batch, c_batch;
  Offsets a_rows, c_rows;
  Offsets a_depth, b_depth;
  int64_t columns = 1, b_column_stride = 1;
  /// Whether to pack `b` once, in a `prepare` kernel, if that helps.
  bool b_is_invariant = false;
  /// Gives c + a b. Only for a pool of one thread, and a depth of some hundreds at most.
  bool adds_to_c = false;
};

/// The kernel takes a, b, c, the scratch memory and the prepared memory. Threads may run it at once, each with
/// scratch memory of its own.
Compiled compile_product(Product product, const Pool& pool);

}  // namespace refluent::kernels::cpu
