#include <cstring>

#include "kernels/reference/families.h"

namespace refluent::kernels::reference {
namespace {

/// Fills `dense` from the elements of `strided` that lie at `first` and `strides` from it.
void read_view(const Array& strided, int64_t first, const Strides& strides, const Array& dense) {
  dispatch(dense.dtype(), [&]<typename T>(T) {
    const auto from = strided.values<T>();
    const auto to = dense.values<T>();
    for_each_offset(dense.shape(), strides, [&](int64_t i, int64_t offset) { to[i] = from[first + offset]; });
  });
}

/// The other way round.
void write_view(const Array& strided, int64_t first, const Strides& strides, const Array& dense) {
  dispatch(dense.dtype(), [&]<typename T>(T) {
    const auto from = dense.values<T>();
    const auto to = strided.values<T>();
    for_each_offset(dense.shape(), strides, [&](int64_t i, int64_t offset) { to[first + offset] = from[i]; });
  });
}

/// The first offset and the strides of `part` within `whole`.
std::pair<int64_t, Strides> slice_view(const Call& call, const Array& whole, const Array& part) {
  Strides strides = dense_strides(whole.shape());
  const int64_t first = call.attributes.integers("sizes")[0] * strides[call.axis()];
  // The step to a second element that does not exist may be too large to multiply.
  if (part.shape()[call.axis()] > 1) strides[call.axis()] *= call.attributes.integer("step");
  return {first, strides};
}

}  // namespace

Strides broadcast_strides(const Shape& from, const Shape& to) {
  const Strides dense = dense_strides(from);
  Strides strides(to.size());
  for (size_t back = 1; back <= std::min(from.size(), to.size()); ++back) {
    if (from[from.size() - back] != 1) strides[to.size() - back] = dense[from.size() - back];
  }
  return strides;
}

void broadcast(const Array& input, const Array& output) {
  read_view(input, 0, broadcast_strides(input.shape(), output.shape()), output);
}

void permute(const Call& call) {
  const Strides dense = dense_strides(call.inputs[0].shape());
  Strides strides;
  for (const int64_t axis : call.attributes.integers("axes")) strides.push_back(dense[axis]);
  read_view(call.inputs[0], 0, strides, call.output);
}

void slice(const Call& call) {
  const auto [first, strides] = slice_view(call, call.inputs[0], call.output);
  read_view(call.inputs[0], first, strides, call.output);
}

void unslice(const Call& call) {
  std::memset(call.output.bytes(), 0, call.output.byte_size());
  if (call.inputs[0].size() == 0) return;
  const auto [first, strides] = slice_view(call, call.output, call.inputs[0]);
  write_view(call.output, first, strides, call.inputs[0]);
}

void concat(const Call& call) {
  const Strides strides = dense_strides(call.output.shape());
  int64_t start = 0;
  for (const Array& input : call.inputs) {
    write_view(call.output, start * strides[call.axis()], strides, input);
    start += input.shape()[call.axis()];
  }
}

}  // namespace refluent::kernels::reference
