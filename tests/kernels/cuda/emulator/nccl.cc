// NCCL's sum, on the MPI that has joined the ranks.
#include <dlfcn.h>
#include <nccl.h>

#include <cstring>

#include "kernels/mpi_plugin.h"
#include "tests/kernels/cuda/emulator/machine.h"

namespace emulator {
namespace {

constexpr ncclUniqueId kId = {"from the first rank"};

// A process has one communicator.
struct {
  int unfinished_polls = 0;  // Until its last call is no longer in progress.
  ncclResult_t failure = ncclSuccess;
  cudaStream_t stalled = nullptr;
  bool is_aborted = false;
} state;

ncclResult_t begin_call() {
  require(state.unfinished_polls == 0 && !state.is_aborted, "a communicator must be ready for a call");
  state.unfinished_polls = 2;
  return ncclInProgress;
}

}  // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = kId;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* ranks, int size, ncclUniqueId id, int rank, ncclConfig_t* settings) {
  require(settings->blocking == 0, "a call that blocks might never return");
  require(rank < size && std::strcmp(id.internal, kId.internal) == 0, "every rank must have the first one's id");
  *ranks = static_cast<ncclComm_t>(dlsym(RTLD_DEFAULT, "refluent_mpi_2"));
  return begin_call();
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*ranks*/, ncclResult_t* status) {
  require(!state.is_aborted, "an aborted communicator is gone");
  if (state.unfinished_polls > 0) --state.unfinished_polls;
  *status = state.unfinished_polls > 0 ? ncclInProgress : state.failure;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t /*ranks*/) {
  if (state.stalled != nullptr) stall(state.stalled, false);
  state.is_aborted = true;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t elements, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t ranks, cudaStream_t stream) {
  require(ranks != nullptr && operation == ncclSum, "only the sum of an MPI job's ranks is emulated");
  require_no_capture();
  count("collectives");
  if (takes_fault("network error")) state.failure = ncclSystemError;
  if (state.failure != ncclSuccess || takes_fault("lost peer")) {
    stall(state.stalled = stream, true);
    return begin_call();
  }
  const int width = type == ncclFloat64 || type == ncclInt64 ? 8 : 4;
  const size_t bytes = elements * width;
  queue(stream, [=] {
    void* sum = std::memmove(locate(to, bytes), locate(from, bytes), bytes);
    reinterpret_cast<const RefluentMpi*>(ranks)->all_reduce(sum, static_cast<int64_t>(elements),
                                                            type == ncclFloat32 || type == ncclFloat64, width);
  });
  return begin_call();
}

}  // extern "C"

}  // namespace emulator
