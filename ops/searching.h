// Ops that find and order elements. Indices are int64, and NaN sorts after everything else.
#pragma once

#include <optional>

#include "program/variable.h"

namespace refluent {

struct ArgOptions {
  /// By default the array is flattened.
  std::optional<int> axis = std::nullopt;
  bool keepdims = false;
};

/// The index of the first NaN, or else of the first greatest or least element.
Variable argmax(const Input& x, const ArgOptions& options = {});
Variable argmin(const Input& x, const ArgOptions& options = {});

/// For each axis, the indices along it of the elements that are not zero, in row-major order.
Variables nonzero(const Input& x);

enum class Side : uint8_t { kLeft, kRight };

struct SearchOptions {
  /// Whether a value goes before or after the elements that equal it.
  Side side = Side::kLeft;
  /// The indices that sort the vector, if it is not sorted.
  std::optional<Variable> sorter = std::nullopt;
};

/// For each of `values`, where to insert it into an ascending vector to keep the order.
Variable searchsorted(const Input& sorted, const Operand& values, const SearchOptions& options = {});

struct SortOptions {
  int axis = -1;
  bool descending = false;
};

/// The sorted elements, and their indices. Equal elements keep their order.
Variable sort(const Input& x, const SortOptions& options = {});
Variable argsort(const Input& x, const SortOptions& options = {});

struct TopKOptions {
  int axis = -1;
  bool largest = true;
};

struct TopK {
  Variable values;
  Variable indices;
};

/// The `k` largest or smallest elements along an axis, in order. The first of equals comes first.
TopK top_k(const Input& x, const Size& k, const TopKOptions& options = {});

}  // namespace refluent
