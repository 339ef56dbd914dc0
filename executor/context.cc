#include "executor/context.h"

#include "base/interruption.h"

namespace refluent::execution {

void Context::use(std::unique_ptr<kernels::Device> chosen) {
  device = std::move(chosen);
  compiled = std::make_unique<KernelCache>(*device);
  stream = device->stream();
  if (stream != nullptr) pool = ArrayPool(&stream->memory());
}

void Context::require_arena(size_t bytes) {
  arena_needed = std::max(arena_needed, bytes);
  if (arena.valid() && arena.byte_size() >= bytes) return;
  arena = {};
  arena = pool.allocate(DType::kBool, {static_cast<int64_t>(bytes)});
}

void Context::count_run() {
  constexpr int kRunsInWindow = 16;
  constexpr size_t kTrifle = size_t{4} << 20U;
  if (++runs_counted < kRunsInWindow) return;
  runs_counted = 0;
  if (arena.byte_size() > (4 * std::exchange(arena_needed, 0)) + kTrifle) release();
}

void Context::release() {
  arena = {};
  pool.clear();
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

void Context::poll() const {
  if (ir::Interruption::poll_if_due() && transaction != nullptr) transaction->require_current();
}

}  // namespace refluent::execution
