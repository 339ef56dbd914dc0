#include "executor/context.h"

namespace refluent::execution {

void Context::use(std::unique_ptr<kernels::Device> chosen) {
  device = std::move(chosen);
  stream = device->stream();
  if (stream != nullptr) pool = ArrayPool(&stream->memory());
}

Array Context::on_host(const Array& array) const { return is_remote(array) ? stream->download({&array, 1})[0] : array; }

Array Context::on_device(const Array& array) {
  if (stream == nullptr || is_remote(array)) return array;
  Array remote = pool.take(array.dtype(), array.shape());
  stream->upload(remote.bytes(), array);
  return remote;
}

Array Context::allocate_beside(const Array& other, Shape shape) {
  if (is_remote(other)) return pool.take(other.dtype(), std::move(shape));
  return Array::uninitialized(other.dtype(), std::move(shape));
}

void Context::copy(std::byte* to, const Array& from) const {
  if (is_remote(from)) return stream->copy(to, from);
  std::copy_n(from.bytes(), from.byte_size(), to);
}

}  // namespace refluent::execution
