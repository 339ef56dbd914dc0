// The innermost loops of softmax, the norms and their gradients, for float and double.
#pragma once

#include <cstdint>
#include <string_view>

namespace refluent::kernels::cpu {

/// So many rows are summed together. A last group that is not full costs as much as a full one.
inline constexpr int kRowGroup = 4;
inline constexpr int64_t kMostBlockRows = 8 * int64_t{kRowGroup};

/// Some adjacent rows. Each pass goes over all of them, so that one row's sum need not wait for another's.
template <typename T>
struct RowBlock {
  int64_t rows = 0, length = 0;
  const T* x = nullptr;  // For the gradient of a softmax, its result.
  const T* gradient = nullptr;
  T* result = nullptr;  // It overlaps no operand.

  // For a norm.
  double eps = 0;
  const T* weight = nullptr;
  const T* bias = nullptr;
  /// The gradient of the weight and then, if there is one, of the bias. The rows' parts are added to them.
  T* weight_gradients = nullptr;
};

template <typename T>
struct RowKernel {
  std::string_view name;
  void (*run)(const RowBlock<T>&);
  bool takes_gradient;
  double cycles;  // For each element of float32.
};

/// The kernel for a call of graph/calls.h, or null.
template <typename T>
const RowKernel<T>* find_row_kernel(std::string_view name);

}  // namespace refluent::kernels::cpu
