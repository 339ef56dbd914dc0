// The x86-64 instructions for each operation on vectors, in AVX2 or AVX-512. x86.cc has the code around them.
#pragma once

#define XBYAK_NO_OP_NAMES
#include <xbyak/xbyak.h>

#include <map>
#include <optional>

#include "kernels/cpu/machine/allocation.h"

namespace refluent::kernels::cpu {

/// rbx holds the frame and rbp the pointers. rax, r11, k1, k2 and the last two vector registers hold nothing from one
/// node to the next.
class Encoder : public Xbyak::CodeGenerator {
 public:
  static constexpr int kWordRegisters = 10;

  /// Code goes from `start` on, and constants before it.
  Encoder(const native::Routine& routine, const native::Target& target, std::byte* start, size_t code_bytes);

  const std::byte* first_constant() const { return constants_; }

 protected:
  /// Any operation that gives a vector or takes one, and any access to memory.
  void compute_vector(const native::Node& node, const Instruction& instruction);
  void move(const native::Node& node, Location to, Location from);
  /// Control can arrive here from elsewhere, or has been elsewhere.
  void forget_mask() { masked_count_ = native::kNone; }

  /// A word in a register, which is `spare` if it lay anywhere else.
  Xbyak::Reg64 word(Location place, const Xbyak::Reg64& spare);
  Xbyak::Reg64 word(Location place) const;
  /// A word that an instruction can hold itself.
  std::optional<int32_t> small_constant(Location place) const;
  static Xbyak::Xmm vector(int64_t index, int bytes);

  const native::Routine& routine_;
  const native::Target target_;

 private:
  bool has_masks() const { return target_.vector_bytes == 64; }
  Xbyak::Xmm scratch(int which, int bytes) const { return vector(target_.vector_registers - 1 - which, bytes); }
  Xbyak::Address constant(const native::Units& units);
  Xbyak::Address memory(Location place);
  template <typename Emit>
  void binary(const Instruction& instruction, int bytes, bool commutes, const Emit& emit);

  void arithmetic(const native::Node& node, const Instruction& instruction);
  void multiply_add(const native::Node& node, const Instruction& instruction);
  void multiply_integers(const native::Node& node, const Instruction& instruction);
  void compare(const native::Node& node, Instruction instruction);
  void select(const native::Node& node, const Instruction& instruction);
  void convert(const native::Node& node, const Instruction& instruction);
  void any(const native::Node& node, const Instruction& instruction);

  void shuffle(const native::Node& node, const Instruction& instruction);
  void permute(int64_t to, int64_t from, int bytes, const native::Units& pattern, int spare);
  void blend(const Xbyak::Xmm& to, const Xbyak::Xmm& a, const Xbyak::Xmm& b, uint32_t from_b);

  Xbyak::RegExp address(const native::Node& node, const Instruction& instruction);
  void make_mask(const native::Node& node, Location count);
  void load(const native::Node& node, const Instruction& instruction);
  void store(const native::Node& node, const Instruction& instruction);
  void load_bools(const native::Node& node, const Instruction& instruction);
  void store_bools(const native::Node& node, const Instruction& instruction);
  void load_narrow(const native::Node& node, const Instruction& instruction);
  void store_narrow(const native::Node& node, const Instruction& instruction);
  template <typename Emit>
  void for_each_counted(const native::Node& node, Location count, const Emit& emit);

  std::byte* constants_;
  const std::byte* ones_then_zeros_;
  std::map<native::Units, const std::byte*> placed_;
  int masked_count_ = native::kNone;  // The node whose mask k1 holds.
};

}  // namespace refluent::kernels::cpu
