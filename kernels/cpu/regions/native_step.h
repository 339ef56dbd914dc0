// Several elementwise ops of a tile as one step of machine code, with their values in registers.
#pragma once

#include "kernels/cpu/regions/tile.h"
#include "kernels/native/routine.h"

namespace refluent::kernels::cpu {

/// It holds no size, stride or constant, so regions of many shapes share its code.
struct NativeStep {
  struct Array {
    DType dtype;
    bool has_rows;     // Each row starts elsewhere.
    bool has_columns;  // Its elements are adjacent along a row. If not, a row has only one.
  };
  struct Instruction {
    ir::OpKind kind;
    DType dtype;
    std::vector<int> operands;  // Values are numbered: first the inputs, then the instructions.
  };

  /// How many elements an instruction takes.
  int lanes(const native::Target& target) const;

  std::vector<Array> inputs;
  std::vector<Instruction> instructions;
  std::vector<std::pair<int, Array>> outputs;
  bool is_by_rows = false;  // If not, the tile is one long row.
  /// Code is written for the passes that a row of this length needs.
  int64_t length = 1;
};

struct NativeCode {
  std::shared_ptr<const native::Code> code;
  double cycles;  // For each element.
};

NativeCode compile_step(const NativeStep& step, const native::Target& target);

/// Runs a step whose `code` and `arrays` are those of a `NativeStep`, and whose result is memory of `frame_bytes`.
TileStep::Function native_step(bool is_by_rows);
int64_t frame_bytes(const TileStep& step);

}  // namespace refluent::kernels::cpu
