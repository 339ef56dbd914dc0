#ifdef __x86_64__
#include "kernels/cpu/machine/x86_encoder.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <optional>
#include <utility>

namespace refluent::kernels::cpu {
namespace {

using native::Element;
using native::kAnyUnit;
using native::kSecond;
using native::Node;
using native::Units;
using Xbyak::Operand;
using Xbyak::Xmm;
using Xbyak::Ymm;
using Xbyak::Zmm;
using enum native::Operation;

bool is_wide(const Node& node) { return bytes_of(node.type.element) == 8; }

/// Whether each unit that matters is the one that `expected` gives for its place.
template <typename Expected>
bool follows(const Units& pattern, const Expected& expected) {
  for (uint32_t place = 0; place < pattern.size(); ++place) {
    if (pattern[place] != kAnyUnit && pattern[place] != expected(place)) return false;
  }
  return true;
}

/// Two bits for each of the first four parts, each of which has `units`.
uint8_t selectors(const Units& pattern, uint32_t units = 1) {
  uint32_t bits = 0;
  for (uint32_t part = 0; part < 4; ++part) bits |= (pattern[part * units] / units % 4) << (2 * part);
  return bits;
}

/// The register that holds every unit which the pattern reads.
int bytes_read(const Units& pattern) {
  uint32_t last = 0;
  for (const uint32_t unit : pattern) last = unit == kAnyUnit ? last : std::max(last, unit % kSecond);
  return last < 4 ? 16 : last < 8 ? 32 : 64;
}

}  // namespace

// Picks among an instruction's forms for one or many lanes of either float.
#define REFLUENT_ON_FLOATS(name, ...)                                                     \
  (node.type.lanes == 1 ? (is_wide(node) ? name##sd(__VA_ARGS__) : name##ss(__VA_ARGS__)) \
                        : (is_wide(node) ? name##pd(__VA_ARGS__) : name##ps(__VA_ARGS__)))
#define REFLUENT_ON_INTEGERS(name, ...) (is_wide(node) ? name##q(__VA_ARGS__) : name##d(__VA_ARGS__))

Encoder::Encoder(const native::Routine& routine, const native::Target& target, std::byte* start, size_t code_bytes)
    : CodeGenerator(code_bytes, start), routine_(routine), target_(target), constants_(start) {
  Units units{};
  std::fill_n(units.begin(), units.size() / 2, ~0U);
  constant(units);
  ones_then_zeros_ = constants_;
  setDefaultJmpNEAR(true);
}

Xmm Encoder::vector(int64_t index, int bytes) {
  const auto number = static_cast<int>(index);
  return bytes > 32 ? Xmm(Operand::ZMM, number) : bytes > 16 ? Xmm(Operand::YMM, number) : Xmm(number);
}

Xbyak::Reg64 Encoder::word(Location place) const {
  return std::array{rcx, rdx, rsi, rdi, r8, r9, r10, r12, r13, r14, r11, rbx, rbp}.at(place.index);
}

Xbyak::Reg64 Encoder::word(Location place, const Xbyak::Reg64& spare) {
  if (place.is_register()) return word(place);
  if (place.kind == Location::Kind::kSlot) {
    mov(spare, memory(place));
  } else {
    mov(spare, static_cast<uint64_t>(routine_.nodes[place.index].immediate));
  }
  return spare;
}

std::optional<int32_t> Encoder::small_constant(Location place) const {
  if (place.kind != Location::Kind::kConstant) return std::nullopt;
  const int64_t number = routine_.nodes[place.index].immediate;
  return std::in_range<int32_t>(number) ? std::optional(static_cast<int32_t>(number)) : std::nullopt;
}

Xbyak::Address Encoder::constant(const Units& units) {
  const auto [entry, is_new] = placed_.try_emplace(units);
  if (is_new) entry->second = static_cast<std::byte*>(std::memcpy(constants_ -= sizeof(units), &units, sizeof(units)));
  return ptr[rip + static_cast<const void*>(entry->second)];
}

Xbyak::Address Encoder::memory(Location place) {
  if (place.kind == Location::Kind::kSlot) return ptr[rbx + static_cast<size_t>(place.index)];
  return constant(routine_.constants[routine_.nodes[place.index].immediate]);
}

void Encoder::move(const Node& node, Location to, Location from) {
  if (to == from) return;
  if (node.type.element == Element::kWord) {
    const Xbyak::Reg64 source = word(from, to.is_register() ? word(to) : rax);
    if (!to.is_register()) return mov(memory(to), source);
    if (from.is_register()) mov(word(to), source);
    return;
  }
  const int bytes = node.type.bytes();
  const Xmm source = from.is_register() ? vector(from.index, bytes)
                     : to.is_register() ? vector(to.index, bytes)
                                        : scratch(0, bytes);
  if (!from.is_register()) vmovaps(source, memory(from));
  if (!to.is_register()) return vmovaps(memory(to), source);
  if (from.is_register()) vmovaps(vector(to.index, bytes), source);
}

template <typename Emit>
void Encoder::binary(const Instruction& instruction, int bytes, bool commutes, const Emit& emit) {
  Location a = instruction.operands[0];
  Location b = instruction.operands[1];
  if (!a.is_register() && commutes) std::swap(a, b);
  const Xmm first = a.is_register() ? vector(a.index, bytes) : scratch(0, bytes);
  if (!a.is_register()) vmovaps(first, memory(a));
  const Xmm to = vector(instruction.result.index, bytes);
  b.is_register() ? emit(to, first, vector(b.index, bytes)) : emit(to, first, memory(b));
}

void Encoder::arithmetic(const Node& node, const Instruction& instruction) {
  const native::Operation operation = node.operation;
  const bool floats = is_float(node.type.element);
  const bool commutes =
      operation == kAdd || operation == kMultiply || operation == kAnd || operation == kOr || operation == kXor;
  binary(instruction, node.type.bytes(), commutes, [&](const Xmm& to, const Xmm& a, const Operand& b) {
    // clang-format off
    switch (operation) {
      case kAdd: return floats ? REFLUENT_ON_FLOATS(vadd, to, a, b) : REFLUENT_ON_INTEGERS(vpadd, to, a, b);
      case kSubtract: return floats ? REFLUENT_ON_FLOATS(vsub, to, a, b) : REFLUENT_ON_INTEGERS(vpsub, to, a, b);
      case kMultiply: return REFLUENT_ON_FLOATS(vmul, to, a, b);
      case kDivide: return REFLUENT_ON_FLOATS(vdiv, to, a, b);
      case kLesser: return REFLUENT_ON_FLOATS(vmin, to, a, b);
      case kGreater: return REFLUENT_ON_FLOATS(vmax, to, a, b);
      case kScale: return REFLUENT_ON_FLOATS(vscalef, to, a, b);
      case kAnd: return vandps(to, a, b);
      case kAndNot: return vandnps(to, a, b);
      case kOr: return vorps(to, a, b);
      default: return vxorps(to, a, b);
    }
    // clang-format on
  });
}

// The result replaces one of the three operands, and each choice is another instruction.
void Encoder::multiply_add(const Node& node, const Instruction& instruction) {
  const int bytes = node.type.bytes();
  const Location result = instruction.result;
  auto [a, b, c, unused] = instruction.operands;
  if (b == result || !a.is_register()) std::swap(a, b);
  const auto emit = [&](int order, Location second, Location third) {
    const auto with = [&](const Operand& last) {
      const Xmm to = vector(result.index, bytes);
      const Xmm middle = vector(second.index, bytes);
      if (node.operation == kMultiplyAdd) {
        if (order == 231) return REFLUENT_ON_FLOATS(vfmadd231, to, middle, last);
        return order == 213 ? REFLUENT_ON_FLOATS(vfmadd213, to, middle, last)
                            : REFLUENT_ON_FLOATS(vfmadd132, to, middle, last);
      }
      if (order == 231) return REFLUENT_ON_FLOATS(vfnmadd231, to, middle, last);
      return order == 213 ? REFLUENT_ON_FLOATS(vfnmadd213, to, middle, last)
                          : REFLUENT_ON_FLOATS(vfnmadd132, to, middle, last);
    };
    third.is_register() ? with(vector(third.index, bytes)) : with(memory(third));
  };
  if (a == result) return b.is_register() ? emit(213, b, c) : emit(132, c, b);
  move(node, result, c);
  emit(231, a, b);
}

void Encoder::multiply_integers(const Node& node, const Instruction& instruction) {
  const int bytes = node.type.bytes();
  const Xmm to = vector(instruction.result.index, bytes);
  const Xmm a = vector(instruction.operands[0].index, bytes);
  const Xmm b = vector(instruction.operands[1].index, bytes);
  if (!is_wide(node)) return vpmulld(to, a, b);
  if (has_masks()) return vpmullq(to, a, b);
  const Xmm crossed = scratch(0, bytes);
  const Xmm other = scratch(1, bytes);
  vpsrlq(crossed, a, 32);
  vpmuludq(crossed, crossed, b);
  vpsrlq(other, b, 32);
  vpmuludq(other, other, a);
  vpaddq(crossed, crossed, other);
  vpsllq(crossed, crossed, 32);
  vpmuludq(to, a, b);
  vpaddq(to, to, crossed);
}

void Encoder::compare(const Node& node, Instruction instruction) {
  const auto relation = static_cast<native::Relation>(node.immediate);
  const bool floats = is_float(node.type.element);
  // For integers there is only "greater".
  if (!floats) std::swap(instruction.operands[0], instruction.operands[1]);
  binary(instruction, node.type.bytes(), false, [&](const Xmm& to, const Xmm& a, const Operand& b) {
    const auto into = [&](const auto& mask) {
      constexpr std::array<uint8_t, 4> kQuietPredicates = {0x00, 0x04, 0x11, 0x12};
      if (floats) return REFLUENT_ON_FLOATS(vcmp, mask, a, b, kQuietPredicates.at(node.immediate));
      if (relation == native::Relation::kEqual) return REFLUENT_ON_INTEGERS(vpcmpeq, mask, a, b);
      REFLUENT_ON_INTEGERS(vpcmpgt, mask, a, b);
    };
    if (!to.hasEvex() && !a.hasEvex() && (b.isMEM() || !b.hasEvex())) return into(to);
    into(k2);
    REFLUENT_ON_INTEGERS(vpmovm2, to, k2);
  });
}

void Encoder::select(const Node& node, const Instruction& instruction) {
  const int bytes = node.type.bytes();
  const Location result = instruction.result;
  const auto [mask, a, b, unused] = instruction.operands;
  const auto of = [&](Location place) { return vector(place.index, bytes); };
  if (!has_masks()) return vblendvps(of(result), of(b), of(a), of(mask));
  // Each byte is the truth table for that order of the operands.
  if (result == a) return vpternlogd(of(a), of(mask), of(b), 0xe2);
  if (result == b) return vpternlogd(of(b), of(mask), of(a), 0xb8);
  move(node, result, mask);
  vpternlogd(of(result), of(a), of(b), 0xca);
}

void Encoder::convert(const Node& node, const Instruction& instruction) {
  using enum Element;
  const auto source = static_cast<Element>(node.immediate);
  const Element element = node.type.element;
  const Xmm from = vector(instruction.operands[0].index, native::Type{source, node.type.lanes}.bytes());
  if (element == kWord) {
    if (source == kInt64) return vmovq(word(instruction.result), from);
    vmovd(eax, from);
    return movsxd(word(instruction.result), eax);
  }
  const Xmm to = vector(instruction.result.index, node.type.bytes());
  if (source == kWord) return vmovq(to, word(instruction.operands[0], rax));
  if (source == kInt32) {
    return element == kInt64 ? vpmovsxdq(to, from) : is_wide(node) ? vcvtdq2pd(to, from) : vcvtdq2ps(to, from);
  }
  if (source == kInt64 && element == kInt32) {
    Units low_halves{};
    low_halves.fill(kAnyUnit);
    for (int lane = 0; lane < node.type.lanes; ++lane) low_halves[lane] = 2 * lane;
    return permute(to.getIdx(), from.getIdx(), node.type.bytes(), low_halves, 0);
  }
  if (source == kInt64) {
    vmovq(rax, from);
    return is_wide(node) ? vcvtsi2sd(to, from, rax) : vcvtsi2ss(to, from, rax);
  }
  if (element == kInt64) {
    source == kFloat64 ? vcvttsd2si(rax, from) : vcvttss2si(rax, from);
    return vmovq(to, rax);
  }
  if (element == kInt32) return source == kFloat64 ? vcvttpd2dq(to, from) : vcvttps2dq(to, from);
  if (node.type.lanes == 1) return is_wide(node) ? vcvtss2sd(to, from, from) : vcvtsd2ss(to, from, from);
  is_wide(node) ? vcvtps2pd(to, from) : vcvtpd2ps(to, from);
}

void Encoder::any(const Node& node, const Instruction& instruction) {
  const int bytes = routine_.nodes[node.operands[0]].type.bytes();
  const Xmm mask = vector(instruction.operands[0].index, bytes);
  const Xbyak::Reg32 to = word(instruction.result).cvt32();
  if (has_masks()) {
    vpmovd2m(k2, mask);
    kmovw(to, k2);
  } else {
    vmovmskps(to, mask);
  }
  if (bytes < 16) and_(to, (1U << (bytes / 4U)) - 1);
}

// Each special case needs no vector of indices, and most are quicker too.
void Encoder::permute(int64_t to, int64_t from, int bytes, const Units& pattern, int spare) {
  bytes = std::max(bytes, 16);
  const Xmm result = vector(to, bytes);
  const Xmm low = vector(from, 16);
  if (follows(pattern, std::identity())) {
    if (to != from) vmovaps(result, vector(from, bytes));
    return;
  }
  const int read = bytes_read(pattern);
  if (bytes == 16 && read == 16) return vpermilps(result, low, selectors(pattern));
  if (follows(pattern, [](uint32_t) { return 0U; })) return vbroadcastss(result, low);
  if (follows(pattern, [](uint32_t place) { return place % 2; })) return vpbroadcastq(result, low);
  for (uint32_t part = 1; bytes < read && part < static_cast<uint32_t>(read / bytes); ++part) {
    if (!follows(pattern, [&](uint32_t place) { return place + (part * bytes / 4); })) continue;
    if (bytes == 32) return vextractf64x4(result, Zmm(static_cast<int>(from)), part);
    if (read == 64) return vextractf32x4(result, Zmm(static_cast<int>(from)), part);
    return has_masks() ? vextractf32x4(result, Ymm(static_cast<int>(from)), part)
                       : vextractf128(result, Ymm(static_cast<int>(from)), part);
  }
  const auto in_pairs = [&](uint32_t place) { return (pattern[place & ~1U] & ~1U) + (place % 2); };
  const int width = std::max(bytes, read);
  if (width == 32 && follows(pattern, in_pairs)) {
    return vpermpd(Ymm(static_cast<int>(to)), Ymm(static_cast<int>(from)), selectors(pattern, 2));
  }
  const Xmm indices = scratch(spare, width);
  vmovaps(indices, constant(pattern));
  const auto wide = [&](int64_t index) { return Ymm(static_cast<int>(index), indices.getKind(), indices.getBit()); };
  vpermps(wide(to), wide(indices.getIdx()), wide(from));
}

void Encoder::blend(const Xmm& to, const Xmm& a, const Xmm& b, uint32_t from_b) {
  if (!to.hasEvex() && !a.hasEvex() && !b.hasEvex()) return vblendps(to, a, b, from_b);
  mov(eax, from_b);
  kmovw(k2, eax);
  vblendmps(to | k2, a, b);
}

void Encoder::shuffle(const Node& node, const Instruction& instruction) {
  const Units& pattern = routine_.constants[node.immediate];
  const int bytes = std::max(node.type.bytes(), 16);
  const int64_t to = instruction.result.index;
  std::array<int64_t, 2> from = {instruction.operands[0].index, instruction.operands[1].index};
  if (!instruction.operands[1].exists()) return permute(to, from[0], bytes, pattern, 0);

  std::array<Units, 2> own{};
  uint32_t from_b = 0;
  for (uint32_t place = 0; place < pattern.size(); ++place) {
    const bool is_second = pattern[place] != kAnyUnit && pattern[place] >= kSecond;
    own[0][place] = is_second ? kAnyUnit : pattern[place];
    own[1][place] = is_second ? pattern[place] - kSecond : kAnyUnit;
    from_b |= static_cast<uint32_t>(is_second) << place;
  }
  const int width = std::max(bytes, bytes_read(pattern));
  const bool stay = follows(own[0], std::identity()) && follows(own[1], std::identity());
  if (!stay && width == 16 && from_b % 4 == 0 && own[0][2] == kAnyUnit && own[0][3] == kAnyUnit) {
    return vshufps(vector(to, 16), vector(from[0], 16), vector(from[1], 16), selectors(pattern));
  }
  if (!stay && has_masks()) {
    Units indices = pattern;
    for (uint32_t& unit : indices) unit = (unit % kSecond) + (unit >= kSecond ? width / 4 : 0);
    const Xmm room = to == from[0] || to == from[1] ? scratch(0, width) : vector(to, width);
    vmovaps(room, constant(indices));
    vpermi2ps(room, vector(from[0], width), vector(from[1], width));
    if (room.getIdx() != to) vmovaps(vector(to, bytes), vector(room.getIdx(), bytes));
    return;
  }
  for (const int side : {0, 1}) {
    if (follows(own.at(side), std::identity())) continue;
    const int room = scratch(side, 16).getIdx();
    permute(room, std::exchange(from.at(side), room), bytes, own.at(side), side);
  }
  blend(vector(to, bytes), vector(from[0], bytes), vector(from[1], bytes), from_b);
}

Xbyak::RegExp Encoder::address(const Node& node, const Instruction& instruction) {
  Xbyak::RegExp sum = word(instruction.operands[0], rax);
  if (std::in_range<int32_t>(node.immediate + 64) && std::in_range<int32_t>(node.immediate)) {
    sum = sum + static_cast<size_t>(node.immediate);
  } else {
    mov(r11, static_cast<uint64_t>(node.immediate));
    lea(rax, ptr[sum + r11]);
    sum = rax;
  }
  if (!instruction.operands[1].exists()) return sum;
  return sum + word(instruction.operands[1]) * bytes_in_memory(node.type.element, node.access);
}

// In k1, or else in the first scratch register.
void Encoder::make_mask(const Node& node, Location count) {
  const std::optional<int32_t> known = small_constant(count);
  const int width = bytes_of(node.type.element);
  if (has_masks()) {
    if (std::exchange(masked_count_, node.operands[2]) == node.operands[2]) return;
    mov(eax, known ? (1U << static_cast<uint32_t>(*known)) - 1 : ~0U);
    if (!known) bzhi(eax, eax, word(count).cvt32());
    return kmovw(k1, eax);
  }
  const std::byte* const middle = ones_then_zeros_ + 32;
  const Xmm mask = scratch(0, node.type.bytes());
  if (known) return vmovups(mask, ptr[rip + static_cast<const void*>(middle - (*known * width))]);
  lea(rax, ptr[rip + static_cast<const void*>(middle)]);
  mov(r11, word(count));
  neg(r11);
  vmovups(mask, ptr[rax + r11 * width]);
}

void Encoder::load(const Node& node, const Instruction& instruction) {
  if (node.type.element == Element::kWord) return mov(word(instruction.result), ptr[address(node, instruction)]);
  if (node.access == native::Access::kBools) return load_bools(node, instruction);
  if (is_narrow(node.access)) return load_narrow(node, instruction);
  const int bytes = node.type.bytes();
  const Xmm to = vector(instruction.result.index, bytes);
  const Location count = instruction.operands[2];
  if (count.exists()) make_mask(node, count);
  const Xbyak::Address from = ptr[address(node, instruction)];
  if (node.access == native::Access::kRepeated) return is_wide(node) ? vpbroadcastq(to, from) : vbroadcastss(to, from);
  if (!count.exists()) return bytes == 4 ? vmovss(to, from) : bytes == 8 ? vmovsd(to, from) : vmovups(to, from);
  if (!has_masks()) return vmaskmovps(to, scratch(0, bytes), from);
  is_wide(node) ? vmovupd(to | k1 | T_z, from) : vmovups(to | k1 | T_z, from);
}

void Encoder::store(const Node& node, const Instruction& instruction) {
  if (node.type.element == Element::kWord) {
    const Xbyak::Address to = ptr[address(node, instruction)];
    return mov(to, word(instruction.operands[3], r11));
  }
  if (node.access == native::Access::kBools) return store_bools(node, instruction);
  if (is_narrow(node.access)) return store_narrow(node, instruction);
  const int bytes = node.type.bytes();
  const Xmm from = vector(instruction.operands[3].index, bytes);
  const Location count = instruction.operands[2];
  if (count.exists()) make_mask(node, count);
  const Xbyak::Address to = ptr[address(node, instruction)];
  if (!count.exists()) return bytes == 4 ? vmovss(to, from) : bytes == 8 ? vmovsd(to, from) : vmovups(to, from);
  if (!has_masks()) return vmaskmovps(to, scratch(0, bytes), from);
  is_wide(node) ? vmovupd(to | k1, from) : vmovups(to | k1, from);
}

// AVX2 has no masks for bytes, nor for pairs of them.
template <typename Emit>
void Encoder::for_each_counted(const Node& node, Location count, const Emit& emit) {
  Xbyak::Label done;
  for (int lane = 0; lane < node.type.lanes; ++lane) {
    if (count.exists() && lane > 0) {
      cmp(word(count, r11), lane);
      jle(done);
    }
    emit(lane);
  }
  L(done);
}

void Encoder::load_bools(const Node& node, const Instruction& instruction) {
  const int bytes = node.type.bytes();
  const Xmm to = vector(instruction.result.index, bytes);
  const Location count = instruction.operands[2];
  if (count.exists() && has_masks()) make_mask(node, count);
  const Xbyak::RegExp from = address(node, instruction);
  if (node.type.lanes == 1) {
    movzx(eax, byte[from]);
    neg(eax);
    return vmovd(to, eax);
  }
  const Xmm zeros = scratch(0, 16);
  vxorps(zeros, zeros, zeros);
  if (node.type.lanes > 2 && (!count.exists() || has_masks())) {
    vpmovzxbd(count.exists() ? to | k1 | T_z : to, ptr[from]);
  } else {
    const Xmm packed = scratch(1, 16);
    for_each_counted(node, count,
                     [&](int lane) { vpinsrb(packed, lane == 0 ? zeros : packed, ptr[from + lane], lane); });
    vpmovzxbd(to, packed);
  }
  vpsubd(to, scratch(0, bytes), to);
}

void Encoder::store_bools(const Node& node, const Instruction& instruction) {
  const int bytes = node.type.bytes();
  const Location count = instruction.operands[2];
  if (count.exists() && has_masks()) make_mask(node, count);
  const Xbyak::RegExp to = address(node, instruction);
  const Xmm ones = scratch(0, bytes);
  const Xmm low = scratch(0, 16);
  vpsrld(ones, vector(instruction.operands[3].index, bytes), 31);
  if (node.type.lanes > 2 && has_masks()) return vpmovdb(count.exists() ? ptr[to] | k1 : ptr[to], ones);
  if (bytes == 32) vextracti128(scratch(1, 16), Ymm(ones.getIdx()), 1);
  if (node.type.lanes > 1) {
    vpackssdw(low, low, scratch(1, 16));
    vpacksswb(low, low, low);
  }
  if (node.type.lanes > 2 && !count.exists()) return bytes == 32 ? vmovq(ptr[to], low) : vmovd(ptr[to], low);
  for_each_counted(node, count, [&](int lane) { vpextrb(ptr[to + lane], low, lane); });
}

void Encoder::load_narrow(const Node& node, const Instruction& instruction) {
  const Xmm to = vector(instruction.result.index, node.type.bytes());
  const Location count = instruction.operands[2];
  if (count.exists() && has_masks()) make_mask(node, count);
  const Xbyak::RegExp from = address(node, instruction);
  const auto widen = [&](const Xmm& into, const Operand& halves) {
    if (node.access == native::Access::kFloat16) return vcvtph2ps(into, halves);
    vpmovzxwd(into, halves);
    vpslld(to, to, 16);
  };
  if (node.type.lanes > 2 && !count.exists()) return widen(to, ptr[from]);
  if (count.exists() && has_masks()) return widen(to | k1 | T_z, ptr[from]);
  const Xmm packed = scratch(0, 16);
  vxorps(packed, packed, packed);
  for_each_counted(node, count, [&](int lane) { vpinsrw(packed, packed, ptr[from + (2 * lane)], lane); });
  widen(to, packed);
}

void Encoder::store_narrow(const Node& node, const Instruction& instruction) {
  const int bytes = node.type.bytes();
  const Xmm from = vector(instruction.operands[3].index, bytes);
  const Location count = instruction.operands[2];
  if (count.exists() && has_masks()) make_mask(node, count);
  const Xbyak::RegExp to = address(node, instruction);
  const Xmm packed = scratch(0, bytes / 2);
  if (node.access == native::Access::kFloat16) {
    vcvtps2ph(packed, from, 0);
  } else {
    const Xmm halves = scratch(0, bytes);
    vpsrld(halves, from, 16);
    if (has_masks()) {
      vpmovdw(packed, halves);
    } else {
      if (bytes == 32) vextracti128(scratch(1, 16), Ymm(halves.getIdx()), 1);
      vpackusdw(packed, packed, scratch(1, 16));
    }
  }
  if (count.exists() && has_masks()) return vmovdqu16(ptr[to] | k1, packed);
  if (node.type.lanes > 2 && !count.exists()) return bytes == 16 ? vmovq(ptr[to], packed) : vmovups(ptr[to], packed);
  for_each_counted(node, count, [&](int lane) { vpextrw(ptr[to + (2 * lane)], packed, lane); });
}

void Encoder::compute_vector(const Node& node, const Instruction& instruction) {
  const Xmm to = vector(instruction.result.index % 32, node.type.bytes());
  const Xmm a = vector(instruction.operands[0].is_register() ? instruction.operands[0].index : 0, node.type.bytes());
  const bool is_scalar = node.type.lanes == 1;
  const auto immediate = static_cast<uint8_t>(node.immediate);
  switch (node.operation) {
    case kMultiply:
      return is_float(node.type.element) ? arithmetic(node, instruction) : multiply_integers(node, instruction);
    case kSquareRoot:
      if (is_scalar) return is_wide(node) ? vsqrtsd(to, a, a) : vsqrtss(to, a, a);
      return is_wide(node) ? vsqrtpd(to, a) : vsqrtps(to, a);
    case kRound: {
      // The processor numbers its modes as `Rounding` does. The further bit raises no flag for an inexact result.
      const uint8_t mode = immediate | 8U;
      if (has_masks()) return is_wide(node) ? vrndscalepd(to, a, mode) : vrndscaleps(to, a, mode);
      return is_wide(node) ? vroundpd(to, a, mode) : vroundps(to, a, mode);
    }
    case kShiftLeft:
      return REFLUENT_ON_INTEGERS(vpsll, to, a, immediate);
    case kShiftRight:
      return REFLUENT_ON_INTEGERS(vpsrl, to, a, immediate);
      // clang-format off
    case kMultiplyAdd: case kMultiplySubtract: return multiply_add(node, instruction);
    case kCompare: return compare(node, instruction);
    case kSelect: return select(node, instruction);
    case kConvert: return convert(node, instruction);
    case kShuffle: return shuffle(node, instruction);
    case kAny: return any(node, instruction);
    case kRead: case kLoad: return load(node, instruction);
    case kStore: return store(node, instruction);
    default: return arithmetic(node, instruction);
      // clang-format on
  }
}

}  // namespace refluent::kernels::cpu
#endif
