// Products of narrow floats, where reading them as they are is faster than widening them first.
#pragma once

#include "kernels/cpu/compile.h"

namespace refluent::kernels::cpu {

bool has_narrow_matmul(const ir::Signature& product);
Compiled compile_narrow_matmul(const Request& request, const Pool& pool);

/// One of its cases: two matrices, of which the first has few rows or the second few columns.
Compiled compile_narrow_vectors(const Request& request, const Pool& pool);

/// Keeps oneDNN to AVX2. It has an effect only before that library's first use.
void limit_onednn_to_avx2();

}  // namespace refluent::kernels::cpu
