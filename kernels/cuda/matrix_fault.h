// What the host and the prelude's solves and factorisations must agree on.
#pragma once

#include <cstdint>

namespace refluent::kernels::cuda {

/// Why a matrix will not do. Some come with a detail.
enum class MatrixFault : int32_t {
  kNone,
  kSingular,    // The place of the pivot.
  kIndefinite,  // The order of the block.
  kNotFinite,
  kNotConverged,
  kNoSuchRow,  // The row.
};

}  // namespace refluent::kernels::cuda
