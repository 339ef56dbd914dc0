#pragma once

#include "kernels/cpu/regions/tiling.h"

namespace refluent::kernels::cpu {

/// The step that points an input's base at a dense tile of it: in the one piece that is so, or else in the step's
/// result, to which it copies from each.
TileStep join_pieces(const Region& region, const Tiling& tiling, int input);

}  // namespace refluent::kernels::cpu
