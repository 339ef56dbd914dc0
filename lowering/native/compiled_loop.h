// A small loop, with all that is nested in it, as one kernel of machine code.
#pragma once

#include "kernels/device.h"
#include "kernels/native/routine.h"

namespace refluent::execution {

/// What a compiled loop asks of the run. Its stacks of unknown length are numbered: those that it reads, and then those
/// that it fills.
class LoopHost {
 public:
  struct Room {
    std::byte* bytes;
    int64_t steps;
  };

  virtual void poll() = 0;
  virtual int64_t steps_in(int stack) = 0;
  /// Room for at least so many steps, which holds what the stack held.
  virtual Room reserve(int stack, int64_t steps) = 0;
  virtual void finish(int stack, int64_t steps) = 0;

 protected:
  ~LoopHost() = default;
};

/// Its pointers are the loop's inputs and captures, its outputs of known size, its frame, and a `LoopHost`.
class CompiledLoop final : public kernels::Kernel {
 public:
  /// What the ops of one call cost.
  struct Line {
    std::shared_ptr<const ir::Source> source;
    std::vector<ir::OpKind> ops = {};
    /// For each block: where the frame counts its runs, and the estimated cycles of one.
    std::vector<std::pair<int64_t, double>> costs = {};
  };

  void run(std::byte* const* pointers) override { code->run({pointers, pointers[operands], pointers[operands + 1]}); }

  /// The estimated cycles that the run which has just ended spent on a line.
  double cycles_of(const Line& line, std::byte* const* pointers) const {
    double cycles = 0;
    for (const auto& [counter, each] : line.costs)
      cycles += each * static_cast<double>(*reinterpret_cast<const int64_t*>(pointers[operands] + counter));
    return cycles;
  }

  std::unique_ptr<kernels::native::Code> code;
  const kernels::Kernel* driven = nullptr;  // On a stream, the code only drives this kernel of the device's.
  size_t operands = 0;
  /// The type of one step of each stack that it fills, and the place of the output that the stack is, or -1.
  std::vector<std::pair<ir::Type, int>> stacks;
  std::vector<Line> lines;
  std::vector<Array> constants;  // The code holds their addresses.
};

}  // namespace refluent::execution
