#pragma once

#include "kernels/cpu/regions/tile_program.h"

namespace refluent::kernels::cpu {

/// A region's program, and another for runs whose arrays overlap in a way that the first does not allow. They are
/// lowered once for all regions with the same instructions and the same `TileLayout`.
class Programs {
 public:
  /// `tiling` gives the strides of the totals for each output that has them.
  Programs(const Region& region, const Tiling& tiling, const native::Target& target);

  const TileProgram& choose(std::byte* const* pointers) const {
    for (const auto& [input, output] : hazards_) {
      if (pointers[input] == pointers[output]) return *careful_;
    }
    return *eager_;
  }

  int64_t register_bytes() const { return std::max(eager_->register_bytes, careful_ ? careful_->register_bytes : 0); }
  double cycles() const { return eager_->cycles; }

 private:
  std::shared_ptr<const TileProgram> eager_, careful_;
  std::vector<std::pair<int, int>> hazards_;
};

}  // namespace refluent::kernels::cpu
