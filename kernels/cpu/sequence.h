#pragma once

#include "kernels/cpu/compile.h"

namespace refluent::kernels::cpu {

/// Joins kernels into one that takes two inputs and an output.
class Sequence {
 public:
  /// A place in one of the joined kernel's pointers.
  struct Address {
    Address operator+(int64_t bytes) const { return {pointer, offset + bytes}; }

    int pointer = 0;
    int64_t offset = 0;
  };
  static constexpr Address kFirst = {0, 0}, kSecond = {1, 0}, kOutput = {2, 0};

  /// Scratch memory that lasts from one kernel to the next.
  Address allocate(int64_t bytes);

  /// Adds a kernel, with the addresses of its inputs and outputs: three at most.
  void append(Compiled compiled, std::vector<Address> arguments);

  Compiled finish() &&;

 private:
  struct Stage {
    Compiled compiled;
    std::vector<Address> arguments;
  };

  std::vector<Stage> stages_;
  int64_t allocated_ = 0;
};

}  // namespace refluent::kernels::cpu
