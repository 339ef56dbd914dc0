#pragma once

#include "kernels/cpu/regions/tile_layout.h"

namespace refluent::kernels::cpu {

/// How one value of a region is computed. Inputs and constants have no code.
struct Operation {
  DType dtype = DType::kFloat32;
  Form form = kUniform;
  bool is_fixed = false;  // It is the same in each of several tiles.
  bool is_needed = false;
  TileStep::Function run = nullptr;
  reference::ElementwiseLoop loop = nullptr;  // Where there is no vector code.
  std::vector<int> operands;
  std::optional<ir::OpKind> native;  // In place of either, if it joins a step of machine code.
};

/// Chooses the code for each value of a region, joining instructions that one step can do together.
std::vector<Operation> select_operations(const Region& region, const TileLayout& layout, bool generates_code);

inline Form form_of(Pitch pitch) {
  return static_cast<Form>((pitch.row != 0 ? kPerRow : kUniform) | (pitch.column != 0 ? kPerColumn : kUniform));
}

}  // namespace refluent::kernels::cpu
