// The reference kernels, by family, and what they share.
#pragma once

#include <cmath>

#include "kernels/device.h"
#include "kernels/reference/reference.h"

namespace refluent::kernels::reference {

struct Call {
  ir::OpKind kind;
  std::span<const Array> inputs;
  const ir::Attributes& attributes;
  const Array& output;  // The first of `outputs`.
  std::span<const Array> outputs;

  size_t axis() const { return static_cast<size_t>(attributes.integer("axis")); }
};

void elementwise(const Call& call);

void permute(const Call& call);
void slice(const Call& call);
void unslice(const Call& call);
void concat(const Call& call);
void broadcast(const Array& input, const Array& output);

void reduce(const Call& call);
void arg_extreme(const Call& call);
void cumulate(const Call& call);
void sort(const Call& call);
void search_sorted(const Call& call);

void gather(const Call& call);
void scatter_add(const Call& call);
void add_at(const Call& call);
void set_at(const Call& call);
void wrap_indices(const Call& call);
void last_occurrence(const Call& call);

void matmul(const Call& call);
void convolve(const Call& call);
void window_arg_max(const Call& call);

/// The strides that read a dense array of shape `from` as one of shape `to`.
Strides broadcast_strides(const Shape& from, const Shape& to);

/// The product of the sizes of the axes from `begin` up to `end`.
inline int64_t extent(const Shape& shape, size_t begin, size_t end) {
  return element_count(Shape(shape.begin() + static_cast<int64_t>(begin), shape.begin() + static_cast<int64_t>(end)));
}

/// Calls `visit(position, offset)` for each element in row-major order, with its offset under `strides`.
template <typename Visit>
void for_each_offset(const Shape& shape, const Strides& strides, Visit visit) {
  const int64_t count = element_count(shape);
  Shape index(shape.size());
  int64_t offset = 0;
  for (int64_t position = 0; position < count; ++position) {
    visit(position, offset);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) {
        offset += strides[axis];
        break;
      }
      offset -= strides[axis] * (shape[axis] - 1);
      index[axis] = 0;
    }
  }
}

/// What sums and products of `T` are kept in. Unsigned integers wrap around, which signed ones need not.
template <typename T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double, uint64_t>;

template <typename T>
bool is_nan(T value) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(value);
  return false;
}

/// The order of sorting and of kArgMax, in which NaN is the greatest value.
template <typename T>
bool precedes(T a, T b) {
  return a < b || (is_nan(b) && !is_nan(a));
}

template <typename T>
T maximum(T a, T b) {
  return is_nan(a) || a > b ? a : b;
}

template <typename T>
T minimum(T a, T b) {
  return is_nan(a) || a < b ? a : b;
}

/// Rounds totals into the array that they were kept for.
template <typename T>
void narrow(const std::vector<Wide<T>>& totals, const Array& output) {
  std::ranges::transform(totals, output.values<T>().begin(), [](Wide<T> total) { return static_cast<T>(total); });
}

}  // namespace refluent::kernels::reference
