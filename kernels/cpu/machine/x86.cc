// A routine as a function of the System V ABI: its entry and exit, its loops and branches, and its calls back.
#include <hwy/targets.h>

#include <deque>
#include <exception>
#include <optional>

#include "base/error.h"
#include "kernels/cpu/machine/machine.h"
#include "kernels/cpu/machine/pages.h"

#ifdef __x86_64__
#include "kernels/cpu/machine/x86_encoder.h"

namespace refluent::kernels::cpu {
namespace {

using native::Node;
using enum native::Operation;

struct Run {
  const native::Invocation& invocation;
  const native::Callback* callbacks;
  std::exception_ptr error = nullptr;
};

// No exception can pass through generated code, which has no tables for unwinding. True if the run must end.
bool call_back(Run* run, int64_t callback, int64_t a, int64_t b) noexcept {
  try {
    run->callbacks[callback].call(run->invocation, a, b);
    return false;
  } catch (...) {
    run->error = std::current_exception();
    return true;
  }
}

/// r15 counts the cycles down to the next poll. The stack holds the `Run`, and then room to save every register.
class Assembler : public Encoder {
 public:
  using Encoder::Encoder;

  void assemble(const Allocation& allocation) {
    labels_.resize(allocation.labels);
    const bool calls_back = !routine_.callbacks.empty();
    const std::array kept = {rbx, rbp, r12, r13, r14, r15};
    for (const Xbyak::Reg64& each : kept) push(each);
    sub(rsp, kStackBytes);
    mov(ptr[rsp], rdi);
    mov(rbp, rsi);
    mov(rbx, rdx);
    mov(r15d, kCyclesBetweenPolls);
    for (const Instruction& instruction : allocation.instructions) emit(instruction);
    L(exit_);
    vzeroupper();
    add(rsp, kStackBytes);
    for (size_t i = kept.size(); i-- > 0;) pop(kept.at(i));
    ret();
    if (calls_back) emit_detours();
  }

 private:
  static constexpr uint32_t kStackBytes = 8 + (8 * kWordRegisters) + (32 * 64);
  static_assert(kStackBytes % 16 == 8, "with six registers and a return address, it must align the stack");
  static constexpr uint32_t kCyclesBetweenPolls = 1U << 20U;

  /// A rare call back, whose code lies out of the way.
  struct Detour {
    int64_t callback;
    Location a = {}, b = {};
    Xbyak::Label start = {}, back = {};
  };

  void emit(const Instruction& instruction) {
    const auto& [a, b, c, unused] = instruction.operands;
    switch (instruction.kind) {
      case Instruction::Kind::kCompute:
        return compute(routine_.nodes[instruction.node], instruction);
      case Instruction::Kind::kMove:
        return move(routine_.nodes[instruction.node], instruction.result, a);
      case Instruction::Kind::kLabel:
        // Only a jump arrives at the top of a loop, so the padding never runs.
        if (instruction.node != native::kNone) align(32);
        forget_mask();
        return L(labels_[instruction.label]);
      case Instruction::Kind::kJump:
        return jmp(labels_[instruction.label]);
      case Instruction::Kind::kSkip:
        return jump_if_zero(a, labels_[instruction.label]);
      case Instruction::Kind::kRepeat: {
        Xbyak::Label done;
        if (c.exists()) jump_if_zero(c, done);
        compare_words(a, b);
        jl(labels_[instruction.label]);
        return L(done);
      }
      case Instruction::Kind::kPoll:
        return count_down(routine_.nodes[instruction.node]);
    }
  }

  void jump_if_zero(Location place, const Xbyak::Label& label) {
    const Xbyak::Reg64 flag = word(place, rax);
    test(flag, flag);
    jz(label);
  }

  void compare_words(Location a, Location b) {
    const Xbyak::Reg64 left = word(a, rax);
    const std::optional<int32_t> small = small_constant(b);
    small ? cmp(left, static_cast<uint32_t>(*small)) : cmp(left, word(b, r11));
  }

  // A step's branches are charged to it as if all were taken. Its loops charge themselves.
  int64_t cycles_in(int block) const {
    int64_t cycles = routine_.blocks[block].cycles;
    for (const int statement : routine_.blocks[block].statements) {
      if (routine_.nodes[statement].operation != kBranch) continue;
      const auto first = static_cast<int>(routine_.nodes[statement].immediate);
      cycles += cycles_in(first) + cycles_in(routine_.blocks[first].alternative);
    }
    return cycles;
  }

  void count_down(const Node& loop) {
    if (routine_.poll == native::kNone) return;
    Detour& detour = detours_.emplace_back(routine_.poll);
    sub(r15, std::min<int64_t>(cycles_in(static_cast<int>(loop.immediate)), kCyclesBetweenPolls));
    js(detour.start);
    L(detour.back);
  }

  void escape(const Node& node, const Instruction& instruction) {
    Detour& detour = detours_.emplace_back(node.immediate, instruction.operands[0], instruction.operands[1]);
    compare_words(detour.a, detour.b);
    // clang-format off
    switch (node.relation) {
      case native::Relation::kEqual: je(detour.start); break;
      case native::Relation::kNotEqual: jne(detour.start); break;
      case native::Relation::kLess: jl(detour.start); break;
      case native::Relation::kLessEqual: jle(detour.start); break;
      case native::Relation::kOutside: jae(detour.start); break;
    }
    // clang-format on
    L(detour.back);
    forget_mask();
    if (instruction.result.exists()) move(node, instruction.result, detour.a);
  }

  void compute_word(const Node& node, const Instruction& instruction) {
    const Xbyak::Reg64 to = word(instruction.result);
    const Xbyak::Reg64 a = word(instruction.operands[0], rax);
    if (const auto small = small_constant(instruction.operands[1])) {
      if (node.operation == kAdd) return lea(to, ptr[a + *small]);
      if (node.operation == kMultiply) return imul(to, a, *small);
    }
    const Xbyak::Reg64 b = word(instruction.operands[1], r11);
    if (node.operation == kAdd) return lea(to, ptr[a + b]);
    if (node.operation == kWrap) {
      lea(r11, ptr[a + b]);
      test(a, a);
      cmovns(r11, a);
      return mov(to, r11);
    }
    if (a != rax) mov(rax, a);
    node.operation == kSubtract ? sub(rax, b) : imul(rax, b);
    mov(to, rax);
  }

  void compute(const Node& node, const Instruction& instruction) {
    if (node.operation == kEscape) return escape(node, instruction);
    if (node.operation == kCall) {
      mov(esi, node.immediate);
      call_back_from(0);
      jnz(exit_);
      return forget_mask();
    }
    const bool is_arithmetic = node.operation <= kMultiply || node.operation == kWrap;
    if (node.type.element == native::Element::kWord && is_arithmetic) return compute_word(node, instruction);
    compute_vector(node, instruction);
  }

  /// With so many bytes pushed. It leaves the zero flag clear if the run must end.
  void call_back_from(int pushed) {
    vzeroupper();
    mov(rdi, ptr[rsp + pushed]);
    mov(rax, reinterpret_cast<uint64_t>(&call_back));
    call(rax);
    test(al, al);
  }

  void emit_detours() {
    Xbyak::Label shared;
    for (Detour& detour : detours_) {
      L(detour.start);
      if (detour.a.exists()) {
        mov(rax, word(detour.a, rax));
        mov(r11, word(detour.b, r11));
      } else {
        mov(r15d, kCyclesBetweenPolls);
      }
      push(static_cast<uint32_t>(detour.callback));
      call(shared);
      jmp(detour.back);
    }
    if (detours_.empty()) return;

    constexpr int kPushed = 16;
    const auto for_each_register = [&](const auto& on_word, const auto& on_vector) {
      size_t offset = kPushed + 8;
      for (int i = 0; i < kWordRegisters; ++i, offset += 8) on_word(word({.index = i}), ptr[rsp + offset]);
      for (int i = 0; i < target_.vector_registers; ++i, offset += 64)
        on_vector(vector(i, target_.vector_bytes), ptr[rsp + offset]);
    };
    L(shared);
    for_each_register([&](const auto& own, const auto& room) { mov(room, own); },
                      [&](const auto& own, const auto& room) { vmovups(room, own); });
    mov(rsi, ptr[rsp + 8]);
    mov(rdx, rax);
    mov(rcx, r11);
    call_back_from(kPushed);
    Xbyak::Label failed;
    jnz(failed);
    for_each_register([&](const auto& own, const auto& room) { mov(own, room); },
                      [&](const auto& own, const auto& room) { vmovups(own, room); });
    ret(8);
    L(failed);
    add(rsp, kPushed);
    jmp(exit_);
  }

  std::deque<Xbyak::Label> labels_;
  std::deque<Detour> detours_;
  Xbyak::Label exit_;
};

class MachineCode final : public native::Code {
 public:
  MachineCode(const native::Routine& routine, const native::Target& target, const Allocation& allocation)
      : callbacks_(routine.callbacks),
        frame_bytes_(allocation.frame_bytes),
        pages_(constant_bytes(allocation) + code_bytes(allocation)) {
    std::byte* const start = pages_.begin() + constant_bytes(allocation);
    Assembler assembler(routine, target, start, code_bytes(allocation));
    assembler.assemble(allocation);
    if (!pages_.seal(assembler.first_constant(), start + assembler.getSize())) {
      throw Error(ErrorKind::kMemory, "the system refused memory for machine code. Disable the pass 'native'.");
    }
    entry_ = reinterpret_cast<Entry>(start);
  }

  void run(const native::Invocation& invocation) const override {
    Run run{invocation, callbacks_.data()};
    entry_(&run, invocation.pointers, invocation.frame);
    if (run.error) std::rethrow_exception(run.error);
  }

  size_t frame_bytes() const override { return frame_bytes_; }

 private:
  using Entry = void (*)(Run*, std::byte* const* pointers, std::byte* frame);

  // Bounds. The constants end half way through a page, so that small routines need only one.
  static size_t constant_bytes(const Allocation& allocation) {
    return ((allocation.instructions.size() * 2 * sizeof(native::Units) / 4096 + 1) * 4096) + 1024;
  }
  static size_t code_bytes(const Allocation& allocation) { return 4096 + (allocation.instructions.size() * 256); }

  std::vector<native::Callback> callbacks_;
  size_t frame_bytes_;
  Pages pages_;
  Entry entry_;
};

}  // namespace

native::Target host_target() {
  static const bool kIsAllowed = may_run_generated_code();
  const int64_t supported = kIsAllowed ? hwy::SupportedTargets() : 0;
  if ((supported & HWY_AVX3) != 0) return {.vector_bytes = 64, .vector_registers = 32, .has_scale = true};
  if ((supported & HWY_AVX2) != 0) return {.vector_bytes = 32, .vector_registers = 16};
  return {};
}

std::unique_ptr<native::Code> assemble(const native::Routine& routine, const native::Target& target) {
  const RegisterFiles files{.vectors = target.vector_registers - 2, .words = Encoder::kWordRegisters};
  return std::make_unique<MachineCode>(routine, target, allocate_registers(routine, files));
}

}  // namespace refluent::kernels::cpu

#else

namespace refluent::kernels::cpu {

native::Target host_target() { return {}; }

std::unique_ptr<native::Code> assemble(const native::Routine& /*routine*/, const native::Target& /*target*/) {
  throw Error("there is no native code for this processor");
}

}  // namespace refluent::kernels::cpu

#endif
