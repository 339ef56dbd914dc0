#pragma once

#include "graph/symbols.h"

namespace refluent::passes {

/// Whether a step of the loop, with all that is nested in it, is little enough to be written out element by element as
/// machine code. In such code an op costs its arithmetic and nothing more.
bool is_small_loop(const ir::Op& loop, ir::Symbols& sizes);

/// Whether a product is too small to gain from a kernel of its own, however many steps that could take at once.
bool is_tiny_product(const ir::Op& product, ir::Symbols& sizes);

}  // namespace refluent::passes
