#include "kernels/cuda/gpu.h"

#include <bit>

#include "kernels/cuda/runtime.h"

namespace refluent::kernels::cuda {
namespace {

int count_gpus() {
  constexpr int kMajor = 1000;
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "give its driver's version");
  if (driver == 0) ir::fail("the device 'cuda' needs NVIDIA's driver, and this machine has none");
  if (driver / kMajor < CUDART_VERSION / kMajor) {
    ir::fail("the device 'cuda' needs a driver for CUDA {}, and this one is for CUDA {}", CUDART_VERSION / kMajor,
             driver / kMajor);
  }
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorNoDevice) {
    ir::fail("the device 'cuda' needs a GPU, and the driver finds none. CUDA_VISIBLE_DEVICES may be hiding it.");
  }
  check(status, "start");
  return count;
}

int architecture_of(int gpu) {
  int major = 0;
  int minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, gpu), "describe itself");
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, gpu), "describe itself");
  return (10 * major) + minor;
}

// A plain cudaMemcpy may return before its bytes have reached the GPU, and an executor's stream would not wait for
// them.
void transfer(const Array& to, const Array& from, cudaMemcpyKind direction) {
  if (from.size() == 0) return;
  check(cudaMemcpyAsync(to.bytes(), from.bytes(), from.byte_size(), direction, cudaStreamPerThread), "copy an array");
  check(cudaStreamSynchronize(cudaStreamPerThread), "copy an array");
}

}  // namespace

Gpu& Gpu::open(int local_rank) {
  // Never destroyed, because a scope may hold its memory while the process exits.
  static auto* const gpu = new Gpu(local_rank);
  gpu->make_current();
  return *gpu;
}

Gpu::Gpu(int local_rank) : number_(local_rank % count_gpus()), compiler_(architecture_of(number_)) {
  make_current();
  size_t unused = 0;
  check(cudaMemGetInfo(&unused, &capacity_), "describe itself");
}

std::array<int64_t, 2> Gpu::identity() const {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, number_), "describe itself");
  return std::bit_cast<std::array<int64_t, 2>>(properties.uuid);
}

void Gpu::make_current() const { check(cudaSetDevice(number_), "start"); }

Array Gpu::allocate(DType dtype, Shape shape) {
  // An empty array has an address too, so that `holds` knows it.
  const size_t bytes = std::max<size_t>(element_count(shape) * size_of(dtype), 1);
  make_current();
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), fmt::format("allocate {} bytes", bytes).c_str());
  const std::shared_ptr<std::byte> owner(static_cast<std::byte*>(memory), [this](std::byte* start) { release(start); });
  const std::scoped_lock lock(mutex_);
  starts_by_end_[owner.get() + bytes] = owner.get();
  return {dtype, std::move(shape), memory, owner};
}

void Gpu::release(std::byte* start) {
  {
    const std::scoped_lock lock(mutex_);
    const auto found = starts_by_end_.upper_bound(start);
    if (found != starts_by_end_.end() && found->second == start) starts_by_end_.erase(found);
  }
  // This waits for kernels that may still be using it.
  if (cudaSetDevice(number_) == cudaSuccess) cudaFree(start);
}

bool Gpu::holds(const Array& array) const {
  if (array.bytes() == nullptr) return false;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = starts_by_end_.upper_bound(array.bytes());
    if (found != starts_by_end_.end() && !std::less()(static_cast<const std::byte*>(array.bytes()), found->second))
      return true;
  }
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, array.bytes()), "place an array");
  return attributes.type == cudaMemoryTypeDevice && attributes.device == number_;
}

Array Gpu::upload(const Array& array) {
  Array remote = allocate(array.dtype(), array.shape());
  transfer(remote, array, cudaMemcpyHostToDevice);
  return remote;
}

Array Gpu::download(const Array& array) {
  make_current();
  Array local = Array::uninitialized(array.dtype(), array.shape());
  transfer(local, array, cudaMemcpyDeviceToHost);
  return local;
}

}  // namespace refluent::kernels::cuda
