#include "executor/context.h"

#include "base/interruption.h"
#include "base/memory.h"
#include "base/messages.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/plugin.h"
#include "passes/pipeline.h"

namespace refluent::execution {

void Context::configure(const ExecutorOptions& chosen) {
  if (chosen.threads < 0) ir::fail("an executor cannot have {} threads", chosen.threads);
  const std::vector<std::string>& passes = passes::pass_names();
  for (const std::string& name : chosen.disabled_passes) {
    if (std::ranges::find(passes, name) == passes.end()) {
      ir::fail("there is no pass '{}'. The passes are {}.", name, ir::quoted_list(passes, passes.size()));
    }
    disabled_passes.insert(name);
  }
  if (chosen.device == "reference") return;
  if (chosen.device == "cpu") {
    const int threads = chosen.threads > 0 ? chosen.threads : ir::processor_limit(kernels::cpu::available_processors());
    device = kernels::make_cpu_device(threads, !disabled_passes.contains("native"));
  } else if (chosen.device == "cuda") {
    device = kernels::make_cuda_device(chosen.allow_tf32);
  } else {
    ir::fail("there is no device '{}'. The devices are 'cpu', 'cuda' and 'reference'.", chosen.device);
  }
  stream = device->stream();
  const bool composes = stream != nullptr && !disabled_passes.contains("native");
  compiled = std::make_unique<KernelCache>(*device, composes ? &stream->composer() : nullptr);
  if (stream != nullptr) pool = ArrayPool(&stream->memory());
}

void Context::require_arena(size_t bytes) {
  arena_needed = std::max(arena_needed, bytes);
  if (arena.valid() && arena.byte_size() >= bytes) return;
  arena = {};
  arena = pool.allocate(DType::kBool, {static_cast<int64_t>(bytes)});
  if (stream == nullptr) kernels::touch_pages(*device, arena);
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
