#include "kernels/cuda/gpu.h"
#include "kernels/cuda/runtime.h"
#include "kernels/exchange.h"

namespace refluent::kernels::cuda {
namespace {

/// Gives the thread back the GPU that another library had chosen for it.
class KeptChoice {
 public:
  KeptChoice() { cudaGetDevice(&number_); }
  KeptChoice(const KeptChoice&) = delete;
  KeptChoice& operator=(const KeptChoice&) = delete;
  ~KeptChoice() {
    if (number_ >= 0) cudaSetDevice(number_);
  }

 private:
  int number_ = -1;
};

class GpuExchange final : public Exchange {
 public:
  explicit GpuExchange(Gpu& gpu) : gpu_(gpu) {
    check(cudaStreamCreateWithFlags(stream_.place(), cudaStreamNonBlocking), "make a stream");
    check(cudaEventCreateWithFlags(event_.place(), cudaEventDisableTiming), "make an event");
  }

  Memory& memory() const override { return gpu_; }
  int device_number() const override { return gpu_.number(); }
  bool holds(const Array& array) const override { return gpu_.holds(array); }
  intptr_t stream() const override { return reinterpret_cast<intptr_t>(stream_.get()); }

  void take_back(Array array, intptr_t reader) noexcept override {
    const KeptChoice kept;
    const std::scoped_lock lock(mutex_);
    // DLPack's numbers for the default streams are CUDA's own. These calls fail only if the GPU is lost.
    auto* const stream = reinterpret_cast<cudaStream_t>(reader);  // NOLINT(performance-no-int-to-ptr)
    if (cudaSetDevice(gpu_.number()) == cudaSuccess && cudaEventRecord(event_, stream) == cudaSuccess)
      cudaStreamWaitEvent(stream_, event_, 0);
    taken_back_.push_back(std::move(array));
  }

  void settle() override {
    const KeptChoice kept;
    std::unique_lock lock(mutex_);
    const std::vector<Array> read = std::exchange(taken_back_, {});
    lock.unlock();
    check(cudaStreamSynchronize(stream_), "wait for another library");
  }

  Array copy_to_device(const Array& array) override {
    const KeptChoice kept;
    if (!holds(array)) return gpu_.upload(array);
    const Array copy = gpu_.allocate(array.dtype(), array.shape());
    check(cudaMemcpyAsync(copy.bytes(), array.bytes(), array.byte_size(), cudaMemcpyDeviceToDevice, stream_),
          "copy an array");
    settle();
    return copy;
  }

  Array copy_to_host(const Array& array) override {
    const KeptChoice kept;
    return gpu_.download(array);
  }

 private:
  Gpu& gpu_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  Owned<cudaEvent_t, cudaEventDestroy> event_;
  std::mutex mutex_;
  std::vector<Array> taken_back_;
};

}  // namespace
}  // namespace refluent::kernels::cuda

extern "C" refluent::kernels::Exchange* refluent_open_exchange(int local_rank) {
  namespace cuda = refluent::kernels::cuda;
  const cuda::KeptChoice kept;
  return new cuda::GpuExchange(cuda::Gpu::open(local_rank));
}
