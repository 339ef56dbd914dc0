// NCCL's sum, on the MPI that has joined the ranks.
#include <dlfcn.h>
#include <nccl.h>

#include <cstring>

#include "kernels/mpi_plugin.h"
#include "tests/kernels/cuda/emulator/machine.h"

namespace emulator {
namespace {

constexpr ncclUniqueId kId = {"from the first rank"};

}  // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = kId;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* ranks, int size, ncclUniqueId id, int rank) {
  require(rank < size && std::strcmp(id.internal, kId.internal) == 0, "every rank must have the first one's id");
  *ranks = static_cast<ncclComm_t>(dlsym(RTLD_DEFAULT, "refluent_mpi_2"));
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t elements, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t ranks, cudaStream_t stream) {
  require(ranks != nullptr && operation == ncclSum, "only the sum of an MPI job's ranks is emulated");
  require_no_capture();
  count("collectives");
  const int width = type == ncclFloat64 || type == ncclInt64 ? 8 : 4;
  const size_t bytes = elements * width;
  queue(stream, [=] {
    void* sum = std::memmove(locate(to, bytes), locate(from, bytes), bytes);
    reinterpret_cast<const RefluentMpi*>(ranks)->all_reduce(sum, static_cast<int64_t>(elements),
                                                            type == ncclFloat32 || type == ncclFloat64, width);
  });
  return ncclSuccess;
}

}  // extern "C"

}  // namespace emulator
