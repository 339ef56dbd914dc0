#include "kernels/device.h"

namespace refluent::kernels {

Strides dense_strides(const Shape& shape) {
  Strides strides(shape.size());
  uint64_t stride = 1;  // Unsigned, because the other sizes of an empty array may be of any magnitude.
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = static_cast<int64_t>(stride);
    stride *= static_cast<uint64_t>(shape[axis]);
  }
  return strides;
}

bool same_addressing(const Shape& shape, const Strides& a, const Strides& b) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && a[axis] != b[axis]) return false;
  }
  return true;
}

std::string index_out_of_range(int64_t index, int64_t size) {
  return "index " + std::to_string(index) + " is out of range for an axis of size " + std::to_string(size);
}

}  // namespace refluent::kernels
