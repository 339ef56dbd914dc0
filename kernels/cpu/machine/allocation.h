// Register allocation: turns an ordered routine into a flat list of instructions, for any machine with two files of
// registers.
#pragma once

#include "kernels/native/routine.h"

namespace refluent::kernels::cpu {

struct Location {
  enum class Kind : uint8_t { kNowhere, kRegister, kSlot, kConstant };

  bool is_register() const { return kind == Kind::kRegister; }
  bool exists() const { return kind != Kind::kNowhere; }
  auto operator<=>(const Location&) const = default;

  Kind kind = Kind::kNowhere;
  bool is_word = false;
  int64_t index = 0;  // Of a register in its file, of a slot's first byte in the frame, or of a constant's node.
};

/// Each file has registers from 0 up to its count, and then one that only moves use. Two more words follow that, which
/// hold kFrame and kPointers.
struct RegisterFiles {
  int vectors = 0;
  int words = 0;
};

struct Instruction {
  enum class Kind : uint8_t {
    /// The result's register may be any operand's. Words are in registers or are constants. Vectors are in registers,
    /// but for at most one of an operation that `reads_memory`.
    kCompute,
    kMove,    // Of a value of the node's type.
    kLabel,   // Registers come to hold other values here.
    kJump,    // To the label.
    kRepeat,  // (count, limit, perhaps a flag): jumps if the loop goes on. These may be anywhere.
    kSkip,    // (word): jumps if it is zero. Likewise.
    kPoll,    // One step of the loop has run.
  };

  Kind kind = Kind::kCompute;
  int node = native::kNone;
  Location result = {};
  std::array<Location, 4> operands = {};
  int label = 0;
};

struct Allocation {
  std::vector<Instruction> instructions;
  int labels = 0;
  int64_t frame_bytes = 0;  // The routine's own memory, and then the slots.
};

Allocation allocate_registers(const native::Routine& routine, RegisterFiles files);

}  // namespace refluent::kernels::cpu
