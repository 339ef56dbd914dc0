// The order in which a plan's own arrays lie in memory.
#pragma once

#include "lowering/patchwork.h"

namespace refluent::execution {

/// A region's result lies as its operands do, so that images stay channels-last from one convolution to the next.
/// No strides stand for row-major order.
kernels::Strides preferred_strides(const Shape& shape, std::span<const View* const> inputs, ir::Symbols& sizes);

/// Dense strides for one of the loop's carries.
kernels::Strides strides_of_carry(const ir::Loop& loop, const Shape& shape, ir::Symbols& sizes);

/// Dense strides in whose order the patches are best read.
kernels::Strides strides_of_patchwork(const Patchwork& patches, const Shape& shape, ir::Symbols& sizes);

/// Whether it has many elements and no two are neighbours, as in a column of a table.
bool is_scattered(const View& view, ir::Symbols& sizes);

/// Whether the rows of a batch of matrices alternate in memory, so that a matrix falls on few of a cache's sets, and
/// all would fit in the caches otherwise.
bool has_interleaved_matrices(const View& view, ir::Symbols& sizes);

}  // namespace refluent::execution
