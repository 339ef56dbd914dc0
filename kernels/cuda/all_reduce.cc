// all_reduce, on NCCL. It is loaded only when there are several ranks, so one GPU does not need it.
#include <nccl.h>

#include <chrono>
#include <mutex>
#include <thread>

#include "kernels/cuda/compile.h"
#include "kernels/cuda/optional_library.h"
#include "kernels/meeting.h"

namespace refluent::kernels::cuda {
namespace {

using cuda::check;

constexpr OptionalLibrary kNccl = {"libnccl.so.2", "all_reduce on several GPUs needs NCCL 2"};
#define REFLUENT_NCCL(function) REFLUENT_FIND(kNccl, function)

void check(ncclResult_t status) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  ir::fail("NCCL failed: {}. {}", REFLUENT_NCCL(ncclGetErrorString)(status), REFLUENT_NCCL(ncclGetLastError)(nullptr));
}

ncclDataType_t type_of(DType dtype) {
  switch (dtype) {
    case DType::kInt32:
      return ncclInt32;
    case DType::kInt64:
      return ncclInt64;
    case DType::kFloat32:
      return ncclFloat32;
    case DType::kFloat64:
      return ncclFloat64;
    default:
      break;
  }
  ir::refuse_dtype(dtype);
}

// NCCL does not support two ranks on one GPU, and may hang. Their numbers do not tell, since each rank may see others.
void require_own_gpus(Communicator& ranks, const Gpu& gpu) {
  using Identity = std::array<int64_t, 2>;
  std::vector<Identity> all(ranks.size());
  all[ranks.rank()] = gpu.identity();
  ranks.all_reduce(Array(DType::kInt64, {ranks.size(), 2}, all.data()));
  std::map<Identity, int> owners;
  for (int rank = 0; rank < ranks.size(); ++rank) {
    const auto [owner, is_new] = owners.try_emplace(all[rank], rank);
    if (is_new) continue;
    ir::fail(
        "ranks {} and {} have the same GPU, and all_reduce needs one for each. Start no more ranks on a machine than "
        "it has GPUs, and see that CUDA_VISIBLE_DEVICES hides none.",
        owner->second, rank);
  }
}

/// The job's GPUs. No call of NCCL blocks, because a rank that has failed would leave it waiting for ever.
class Gpus {
 public:
  void sum(Communicator& ranks, GpuStream& stream, const Array& from, std::byte* to) {
    const std::scoped_lock lock(mutex_);
    if (is_aborted_) ir::fail("an earlier all_reduce failed in NCCL, so this job can sum no more on its GPUs");
    ranks.meet(from.dtype(), from.size());
    try {
      if (joined_ == nullptr) join(ranks, stream.gpu());
      check(REFLUENT_NCCL(ncclAllReduce)(from.bytes(), to, from.size(), type_of(from.dtype()), ncclSum, joined_,
                                         stream.handle()));
      wait_until([&] {
        const cudaError_t status = cudaStreamQuery(stream.handle());
        if (status != cudaErrorNotReady) check(status, "sum over the ranks");
        return status == cudaSuccess;
      });
    } catch (const Error&) {
      // This ends its kernel, without which the stream would never empty.
      is_aborted_ = joined_ != nullptr;
      if (is_aborted_) REFLUENT_NCCL(ncclCommAbort)(joined_);
      throw;
    }
  }

 private:
  // Joining is a collective itself, so it waits for the first all_reduce to run: every rank reaches that at the same
  // point, which cannot be said of planning it.
  void join(Communicator& ranks, const Gpu& gpu) {
    require_own_gpus(ranks, gpu);
    ncclUniqueId id{};
    if (ranks.rank() == 0) check(REFLUENT_NCCL(ncclGetUniqueId)(&id));
    ranks.broadcast(std::as_writable_bytes(std::span(&id, 1)), 0);
    ncclConfig_t settings = NCCL_CONFIG_INITIALIZER;
    settings.blocking = 0;
    check(REFLUENT_NCCL(ncclCommInitRankConfig)(&joined_, ranks.size(), id, ranks.rank(), &settings));
    wait_until([] { return true; });
  }

  // The ranks have just met, so none is merely late. The stream has NCCL's work only once the call is not in progress.
  void wait_until(const std::function<bool()>& is_done) const {
    constexpr double kPatiences = 10;
    const auto start = std::chrono::steady_clock::now();
    while (true) {
      ncclResult_t state = ncclSuccess;
      check(REFLUENT_NCCL(ncclCommGetAsyncError)(joined_, &state));
      check(state);
      if (state == ncclSuccess && is_done()) return;
      if (std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() > kPatiences * patience_) {
        ir::fail(
            "NCCL has not ended a sum in {:g} s, which is {} times REFLUENT_PATIENCE. Another rank, or the network, "
            "has failed.",
            kPatiences * patience_, kPatiences);
      }
      std::this_thread::yield();
    }
  }

  std::mutex mutex_;
  double patience_ = patience();
  ncclComm_t joined_ = nullptr;  // Until the process ends.
  bool is_aborted_ = false;
};

}  // namespace

void add_all_reduce(Launches& launches, const Request& request, Communicator& ranks) {
  const int64_t count = element_count(request.output().shape);
  if (ranks.size() == 1 || count == 0)
    return add_copy(launches, {count}, launches.operands()[0], {1}, launches.operands()[1], {1});
  launches.library(
      [&ranks, &stream = launches.stream(), count, dtype = request.output().dtype](std::byte* const* pointers) {
        static Gpus gpus;
        // After a failed kernel the operand means nothing, and the other ranks would commit it.
        stream.wait();
        gpus.sum(ranks, stream, Array(dtype, {count}, pointers[0]), pointers[1]);
      });
}

}  // namespace refluent::kernels::cuda
