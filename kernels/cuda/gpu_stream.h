#pragma once

#include "kernels/cuda/functions.h"
#include "kernels/cuda/gpu.h"
#include "kernels/cuda/gpu_composer.h"
#include "kernels/cuda/runtime.h"

namespace refluent::kernels::cuda {

/// One executor's CUDA stream. Its transfers go through pinned memory, and its recordings are CUDA graphs.
class GpuStream final : public Stream {
 public:
  explicit GpuStream(Gpu& gpu);
  ~GpuStream() override;

  Memory& memory() const override { return gpu_; }
  GpuComposer& composer() override { return composer_; }
  void start() override { gpu_.make_current(); }
  void load_kernels(std::span<const Kernel* const> kernels) override;
  void upload(std::byte* to, const Array& from) override;
  void copy(std::byte* to, const Array& from) override;
  void store(std::byte* to, int64_t number) override;
  std::vector<Array> download(std::span<const Array> arrays) override;
  void abandon() noexcept override;
  std::unique_ptr<Recording> record(const std::function<void()>& queue) override;

  Gpu& gpu() const { return gpu_; }
  cudaStream_t handle() const { return stream_; }

  void launch(const Function& function, int64_t blocks, void** arguments) const;

  /// The members of the prelude's `Failure`.
  struct Failure {
    std::byte* claimed;
    void* report;
    int64_t site;
  };
  /// What a kernel that fails reports, and how the error is made of that.
  using Numbers = std::array<int64_t, 5>;
  using Describe = Error (*)(const Numbers&);
  /// What lets a kernel fail with this error or, given `describe`, with another from the same call. One of kIndex gets
  /// its message from the index and the size.
  Failure failure(const Error& error, Describe describe = nullptr);

 private:
  struct Report {
    int64_t site;  // It is 0 until something fails.
    Numbers numbers;
  };
  struct Site {
    Error error;
    Describe describe;
  };
  struct Arrival {
    Array array;
    size_t offset;
    std::span<const std::byte> bytes;
  };

  template <typename Move>
  void stage(size_t bytes, const Move& move);
  void drain();

  Gpu& gpu_;
  Owned<cudaStream_t, cudaStreamDestroy> stream_;
  std::shared_ptr<Function> store_;

  Owned<void*, cudaFreeHost> staging_;
  size_t staged_ = 0;
  std::vector<Arrival> arrivals_;

  // A kernel writes its report straight into the host's memory, so looking for a failure costs no transfer.
  Owned<void*, cudaFreeHost> report_;
  void* report_on_gpu_ = nullptr;
  Array claimed_;
  std::vector<Site> sites_;

  GpuComposer composer_{*this};
};

/// What every kernel on a stream keeps.
struct OnStream {
  /// Comes before it is destroyed, since the stream may still be running its code.
  void wait() const {
    if (is_loaded) cudaStreamSynchronize(stream->handle());
  }

  std::shared_ptr<GpuStream> stream;
  std::vector<std::shared_ptr<Function>> functions = {};
  mutable bool is_loaded = false;  // One that has only become part of another never is.
};

}  // namespace refluent::kernels::cuda
