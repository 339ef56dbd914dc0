// all_reduce, on NCCL. It is loaded only when there are several ranks, so one GPU does not need it.
#include <dlfcn.h>
#include <nccl.h>

#include "kernels/cuda/compile.h"

namespace refluent::kernels::cuda {
namespace {

void* find_in_nccl(const char* name) {
  // Looked up as a linked symbol would be, so that a profiler or another build can be preloaded.
  void* symbol = dlopen("libnccl.so.2", RTLD_NOW | RTLD_GLOBAL) != nullptr ? dlsym(RTLD_DEFAULT, name) : nullptr;
  if (symbol == nullptr) ir::fail("all_reduce on several GPUs needs NCCL 2: {}", dlerror());
  return symbol;
}

#define REFLUENT_NCCL(function) reinterpret_cast<decltype(&function)>(find_in_nccl(#function))

void check(ncclResult_t status) {
  if (status == ncclSuccess) return;
  ir::fail("NCCL failed: {}. {}", REFLUENT_NCCL(ncclGetErrorString)(status), REFLUENT_NCCL(ncclGetLastError)(nullptr));
}

// Joining is a collective itself, so it waits for the first all_reduce to run: every rank reaches that at the same
// point, which cannot be said of planning it. The GPUs stay joined until the process ends.
ncclComm_t joined_gpus(Communicator& ranks) {
  static ncclComm* const gpus = [&] {
    ncclUniqueId id{};
    if (ranks.rank() == 0) check(REFLUENT_NCCL(ncclGetUniqueId)(&id));
    ranks.broadcast(std::as_writable_bytes(std::span(&id, 1)), 0);
    ncclComm_t joined = nullptr;
    check(REFLUENT_NCCL(ncclCommInitRank)(&joined, ranks.size(), id, ranks.rank()));
    return joined;
  }();
  return gpus;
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

}  // namespace

void add_all_reduce(Launches& launches, const Request& request, Communicator& ranks) {
  const int64_t count = element_count(request.output().shape);
  if (ranks.size() == 1 || count == 0)
    return add_copy(launches, {count}, launches.operands()[0], {1}, launches.operands()[1], {1});
  launches.library([&ranks, &stream = launches.stream(), count, dtype = request.output().dtype,
                    all_reduce = REFLUENT_NCCL(ncclAllReduce)](std::byte* const* pointers) {
    // After a failed kernel the operand means nothing, and the other ranks would commit it.
    stream.wait();
    ranks.meet(dtype, count);
    check(all_reduce(pointers[0], pointers[1], count, type_of(dtype), ncclSum, joined_gpus(ranks), stream.handle()));
  });
}

}  // namespace refluent::kernels::cuda
