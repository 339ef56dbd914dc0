// Ops that combine the elements along axes.
#pragma once

#include <optional>

#include "ops/axes.h"
#include "program/variable.h"

namespace refluent {

struct ReduceOptions {
  Axes axis = {};
  /// Keeps each reduced axis, with size 1.
  bool keepdims = false;
};

struct SumOptions {
  Axes axis = {};
  bool keepdims = false;
  /// The type to compute in. By default a float's own, and int64 for integers and bools.
  std::optional<DType> dtype = std::nullopt;
};

/// 0 and 1 for no elements. The gradient of `prod` is right at zeros.
Variable sum(const Input& x, const SumOptions& options = {});
Variable prod(const Input& x, const SumOptions& options = {});

/// NaN wins, and ties share the gradient equally. It is an error to reduce an empty axis.
Variable max(const Input& x, const ReduceOptions& options = {});
Variable min(const Input& x, const ReduceOptions& options = {});

/// NaN for no elements, and float32 for integers and bools.
Variable mean(const Input& x, const ReduceOptions& options = {});

struct VarianceOptions {
  Axes axis = {};
  bool keepdims = false;
  /// The divisor is the number of elements less this: 1 gives the sample variance.
  double correction = 0;
};

/// The variance and its square root, whose gradient is 0 where it is 0. Equal elements give exactly 0. Like `mean` and
/// `prod`, these overflow only if their result does.
Variable var(const Input& x, const VarianceOptions& options = {});
Variable std(const Input& x, const VarianceOptions& options = {});

/// Whether all, or any, elements are not zero, and how many.
Variable all(const Input& x, const ReduceOptions& options = {});
Variable any(const Input& x, const ReduceOptions& options = {});
Variable count_nonzero(const Input& x, const ReduceOptions& options = {});

struct CumulativeOptions {
  /// May be left out for a vector.
  std::optional<int> axis = std::nullopt;
  /// As for `sum`.
  std::optional<DType> dtype = std::nullopt;
  /// Starts with the result for no elements, which makes the axis one longer.
  bool include_initial = false;
};

/// Running sums and products.
Variable cumulative_sum(const Input& x, const CumulativeOptions& options = {});
Variable cumulative_prod(const Input& x, const CumulativeOptions& options = {});

struct DiffOptions {
  int axis = -1;
  /// How many times to take differences.
  int n = 1;
  /// Joined to the ends of the axis first. A scalar stands for one slice.
  std::optional<Operand> prepend = std::nullopt;
  std::optional<Operand> append = std::nullopt;
};

/// Each element less the one before it; for bools, whether they differ.
Variable diff(const Input& x, const DiffOptions& options = {});

}  // namespace refluent
