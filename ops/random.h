// Random arrays. Each op draws new numbers in each run and in each step of a loop, as decided by the program's seed.
// A bound, mean or deviation may be a variable that broadcasts to the shape, and a float one gets a gradient.
#pragma once

#include <optional>

#include "program/program.h"

namespace refluent::random {

struct UniformOptions {
  Operand low = 0;
  Operand high = 1;
  /// By default that of a float variable among the options, or the program's.
  std::optional<DType> dtype = std::nullopt;
};

/// Floats spread evenly over [low, high).
Variable uniform(const Program& program, const Sizes& shape, const UniformOptions& options = {},
                 Location location = Location::current());

struct NormalOptions {
  Operand mean = 0;
  Operand std = 1;
  /// As for `uniform`.
  std::optional<DType> dtype = std::nullopt;
};

/// Floats from a normal distribution.
Variable normal(const Program& program, const Sizes& shape, const NormalOptions& options = {},
                Location location = Location::current());

struct IntegersOptions {
  Operand low = 0;
  Operand high = 2;
  DType dtype = DType::kInt64;
};

/// Integers spread evenly over [low, high).
Variable integers(const Program& program, const Sizes& shape, const IntegersOptions& options,
                  Location location = Location::current());

/// The counter-based generator Threefry-2x32, as JAX draws with. Keys, counters and results are integers of 64 bits,
/// each a pair of words with the first in its high half. The program's seed plays no part.
Variable threefry(const Input& key, const Input& counter);

}  // namespace refluent::random
