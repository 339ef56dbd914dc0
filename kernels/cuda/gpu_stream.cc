#include "kernels/cuda/gpu_stream.h"

#include <array>

#include "kernels/device.h"

namespace refluent::kernels::cuda {
namespace {

constexpr size_t kStagingBytes = size_t{16} << 20U;
// One piece crosses the bus while the host copies the next.
constexpr size_t kPieceBytes = size_t{1} << 20U;

using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;

class GraphRecording final : public Recording {
 public:
  GraphRecording(const Graph& graph, cudaStream_t stream) : stream_(stream) {
    check(cudaGraphInstantiate(executable_.place(), graph, 0), "build a graph");
  }

  void replay() override { check(cudaGraphLaunch(executable_, stream_), "launch a graph"); }

 private:
  cudaStream_t stream_;
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
};

}  // namespace

GpuStream::GpuStream(Gpu& gpu) : gpu_(gpu), claimed_(gpu.upload(Array::scalar(int32_t{0}))) {
  // A blocking stream would be tied to the default one, whose use by any thread would then spoil a capture.
  check(cudaStreamCreateWithFlags(stream_.place(), cudaStreamNonBlocking), "make a stream");
  check(cudaHostAlloc(staging_.place(), kStagingBytes, cudaHostAllocDefault), "pin memory");
  check(cudaHostAlloc(report_.place(), sizeof(Report), cudaHostAllocMapped), "pin memory");
  check(cudaHostGetDevicePointer(&report_on_gpu_, report_, 0), "map memory");
  new (report_) Report{};
  store_ = declare({"store", 1, "(int64_t* to, int64_t number) { *to = number; }\n"});
}

GpuStream::~GpuStream() { cudaStreamSynchronize(stream_); }

void GpuStream::load_kernels(std::span<const Kernel* const> kernels) {
  std::vector<std::shared_ptr<Function>> functions = {store_};
  for (const Kernel* kernel : kernels) {
    const auto& own = dynamic_cast<const OnStream&>(*kernel);
    functions.insert(functions.end(), own.functions.begin(), own.functions.end());
    own.is_loaded = true;
  }
  load(functions, gpu_.compiler());
}

void GpuStream::launch(const Function& function, int64_t blocks, void** arguments) const {
  check(cudaLaunchKernel(function.handle, dim3(static_cast<unsigned>(blocks)), dim3(function.threads), arguments, 0,
                         stream_),
        "launch a kernel");
}

void GpuStream::store(std::byte* to, int64_t number) {
  std::array<void*, 2> arguments = {static_cast<void*>(&to), &number};
  launch(*store_, 1, arguments.data());
}

void GpuStream::copy(std::byte* to, const Array& from) {
  if (from.size() == 0) return;
  check(cudaMemcpyAsync(to, from.bytes(), from.byte_size(), cudaMemcpyDeviceToDevice, stream_), "copy an array");
}

// Calls `move(offset, pinned bytes)` for each piece. Those bytes are its own until the stream has been drained.
template <typename Move>
void GpuStream::stage(size_t bytes, const Move& move) {
  for (size_t offset = 0; offset < bytes; offset += kPieceBytes) {
    const size_t size = std::min(kPieceBytes, bytes - offset);
    if (staged_ + size > kStagingBytes) drain();
    move(offset, std::span(static_cast<std::byte*>(staging_.get()) + staged_, size));
    staged_ += aligned(static_cast<int64_t>(size));
  }
}

void GpuStream::drain() {
  const std::vector<Arrival> arrived = std::exchange(arrivals_, {});
  check(cudaStreamSynchronize(stream_), "run a kernel");
  for (const Arrival& arrival : arrived) std::ranges::copy(arrival.bytes, arrival.array.bytes() + arrival.offset);
  staged_ = 0;
}

void GpuStream::upload(std::byte* to, const Array& from) {
  stage(from.byte_size(), [&](size_t offset, std::span<std::byte> pinned) {
    std::copy_n(from.bytes() + offset, pinned.size(), pinned.data());
    check(cudaMemcpyAsync(to + offset, pinned.data(), pinned.size(), cudaMemcpyHostToDevice, stream_), "take a feed");
  });
}

std::vector<Array> GpuStream::download(std::span<const Array> arrays) {
  std::vector<Array> local;
  for (const Array& array : arrays) {
    local.push_back(Array::uninitialized(array.dtype(), array.shape()));
    stage(array.byte_size(), [&](size_t offset, std::span<std::byte> pinned) {
      check(cudaMemcpyAsync(pinned.data(), array.bytes() + offset, pinned.size(), cudaMemcpyDeviceToHost, stream_),
            "give a result");
      arrivals_.push_back({local.back(), offset, pinned});
    });
  }
  drain();

  const Report report = *static_cast<const Report*>(report_.get());
  if (report.site == 0) return local;
  abandon();
  const auto& [error, describe] = sites_[report.site - 1];
  if (describe != nullptr) throw describe(report.numbers).at(error.source());
  const bool is_of_index = error.kind() == ErrorKind::kIndex;
  throw Error(error.kind(), is_of_index ? index_out_of_range(report.numbers[0], report.numbers[1]) : error.message(),
              error.source());
}

// These calls fail only if the GPU is lost, and then the next run says so.
void GpuStream::abandon() noexcept {
  cudaMemsetAsync(claimed_.bytes(), 0, claimed_.byte_size(), stream_);
  cudaStreamSynchronize(stream_);
  new (report_) Report{};
  arrivals_.clear();
  staged_ = 0;
}

GpuStream::Failure GpuStream::failure(const Error& error, Describe describe) {
  const auto is_same = [&](const Site& site) {
    return site.error.source() == error.source() && site.error.kind() == error.kind() && site.describe == describe &&
           std::string_view(site.error.what()) == error.what();
  };
  const auto place = std::ranges::find_if(sites_, is_same) - sites_.begin();
  if (place == std::ssize(sites_)) sites_.push_back({error, describe});
  return {claimed_.bytes(), report_on_gpu_, place + 1};
}

std::unique_ptr<Recording> GpuStream::record(const std::function<void()>& queue) {
  // Other threads stay free to allocate and to wait.
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), "begin a graph");
  Graph graph;
  try {
    queue();
  } catch (...) {
    if (cudaStreamEndCapture(stream_, graph.place()) != cudaSuccess) cudaGetLastError();
    throw;
  }
  check(cudaStreamEndCapture(stream_, graph.place()), "capture a graph");
  return std::make_unique<GraphRecording>(graph, stream_);
}

}  // namespace refluent::kernels::cuda
