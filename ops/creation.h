// Ops that make arrays. A float that is given no `dtype` takes the type of the floats that it meets, and alone has the
// program's default: docs/ops.md has the rules.
#pragma once

#include <optional>

#include "program/program.h"

namespace refluent {

/// A constant with the elements of `array`, converted if `dtype` is given.
Variable asarray(const Program& program, const Array& array, std::optional<DType> dtype = std::nullopt,
                 Location location = Location::current());

/// An array filled with `value`, which may be a variable that broadcasts to `shape`. By default it has the value's own
/// type: bool, int64 or a float for a number.
Variable full(const Program& program, const Sizes& shape, const Operand& value,
              std::optional<DType> dtype = std::nullopt);
Variable zeros(const Program& program, const Sizes& shape, std::optional<DType> dtype = std::nullopt,
               Location location = Location::current());
Variable ones(const Program& program, const Sizes& shape, std::optional<DType> dtype = std::nullopt,
              Location location = Location::current());
/// Zeros: a value never changes, so there is nothing to gain from leaving it unset.
Variable empty(const Program& program, const Sizes& shape, std::optional<DType> dtype = std::nullopt,
               Location location = Location::current());

/// The same, with the shape of `x` and by default its type.
Variable full_like(const Input& x, const Operand& value, std::optional<DType> dtype = std::nullopt);
Variable zeros_like(const Input& x, std::optional<DType> dtype = std::nullopt);
Variable ones_like(const Input& x, std::optional<DType> dtype = std::nullopt);
Variable empty_like(const Input& x, std::optional<DType> dtype = std::nullopt);

struct ArangeOptions {
  Operand step = 1;
  /// By default int64 if the bounds and the step are all integers, and otherwise a float.
  std::optional<DType> dtype = std::nullopt;
};

/// start, start + step and so on, up to but without `stop`. Each of them is a number or a scalar.
Variable arange(const Program& program, const Operand& start, const Operand& stop, const ArangeOptions& options = {});
/// 0 to count - 1, as int64.
Variable arange(const Program& program, const Size& count, Location location = Location::current());

struct LinspaceOptions {
  std::optional<DType> dtype = std::nullopt;
  /// Whether `stop` is the last element, or the one that would follow it.
  bool endpoint = true;
};

/// `count` evenly spaced floats.
Variable linspace(const Program& program, const Operand& start, const Operand& stop, const Size& count,
                  const LinspaceOptions& options = {});

struct EyeOptions {
  /// By default, as many as there are rows.
  std::optional<Size> columns = std::nullopt;
  /// Which diagonal: 0 is the main one, and those above it are positive.
  Size k = 0;
  std::optional<DType> dtype = std::nullopt;
};

/// A matrix with ones on a diagonal.
Variable eye(const Program& program, const Size& rows, const EyeOptions& options = {},
             Location location = Location::current());

/// Each matrix in the last two axes, with zeros above (`tril`) or below (`triu`) diagonal `k`.
Variable tril(const Input& x, const Size& k = 0);
Variable triu(const Input& x, const Size& k = 0);

/// kCartesian swaps the first two axes of the grids: NumPy's "xy", where kMatrix is "ij".
enum class GridIndexing : uint8_t { kCartesian, kMatrix };

/// For each vector, a grid with one axis for each vector, which repeats that one along all the others.
Variables meshgrid(const Variables& vectors, GridIndexing indexing = GridIndexing::kCartesian,
                   Location location = Location::current());

}  // namespace refluent
