// The runtime's memory, streams and graphs.
#include "tests/kernels/cuda/emulator/machine.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

using Work = std::deque<std::function<void()>>;

struct CUgraph_st {
  std::shared_ptr<Work> work = std::make_shared<Work>();
};
struct CUgraphExec_st {
  std::shared_ptr<const Work> work;
};
struct CUstream_st {
  Work queued;
  cudaGraph_t capture = nullptr;
  bool is_spoiled = false;  // Its capture.
  bool is_stalled = false;
};
struct CUevent_st {
  cudaStream_t stream = nullptr;
  std::shared_ptr<bool> has_happened;
};

namespace emulator {
namespace {

// No processor maps an address with this bit.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 62U;
constexpr size_t kCapacity = size_t{4} << 30U;
// Filling more would take most of the tests' time, on workspaces.
constexpr size_t kMostSpoiled = size_t{1} << 20U;

struct Allocations {
  void* add(size_t bytes) {
    void* memory = nullptr;
    if (bytes > kCapacity - total || posix_memalign(&memory, 256, bytes) != 0) return nullptr;
    std::memset(memory, 0xff, std::min(bytes, kMostSpoiled));
    sizes[static_cast<const char*>(memory)] = bytes;
    total += bytes;
    return memory;
  }

  void remove(void* memory) {
    const auto entry = sizes.extract(static_cast<const char*>(memory));
    require(!entry.empty(), "only an allocation may be freed, and only once");
    total -= entry.mapped();
    std::free(memory);
  }

  bool hold(const void* memory, size_t bytes) const {
    const auto next = sizes.upper_bound(static_cast<const char*>(memory));
    if (next == sizes.begin()) return false;
    const auto& [start, size] = *std::prev(next);
    return static_cast<const char*>(memory) + bytes <= start + size;
  }

  std::map<const char*, size_t> sizes;
  size_t total = 0;
};

struct Machine {
  std::recursive_mutex mutex;
  Allocations device, pinned;
  std::set<cudaStream_t> streams;
  std::map<std::string, int64_t> counts;
  std::set<std::string> faults;
  bool skips_launches = false;
};

// Never destroyed, because memory may be freed while the process exits.
Machine& machine = *new Machine();
thread_local bool is_capturing = false;

cudaStream_t resolve(cudaStream_t stream) {
  thread_local CUstream_st own;
  if (stream == cudaStreamPerThread) return &own;
  static CUstream_st legacy;
  if (stream == cudaStreamLegacy) return &legacy;
  require(machine.streams.contains(stream), "a stream must exist");
  return stream;
}

void run_next(cudaStream_t stream) {
  const std::function<void()> work = std::move(stream->queued.front());
  stream->queued.pop_front();
  work();
}

void drain(cudaStream_t stream) {
  require(!stream->is_stalled, "waiting for a stalled stream would never end");
  while (!stream->queued.empty()) run_next(stream);
}

int visible_gpus() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return 2;
  return *visible == '\0' ? 0 : 1 + static_cast<int>(std::ranges::count(std::string_view(visible), ','));
}

void* flip(const void* address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) ^ kDeviceBit);
}

cudaError_t release(Allocations& allocations, void* memory) {
  require_no_capture();
  const std::scoped_lock lock(machine.mutex);
  for (cudaStream_t stream : machine.streams) drain(stream);
  allocations.remove(memory);
  return cudaSuccess;
}

}  // namespace

void require(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "emulator: %s\n", rule);
  std::abort();
}

void count(const char* name, int64_t amount) {
  const std::scoped_lock lock(machine.mutex);
  machine.counts[name] += amount;
}

bool takes_fault(const char* name) {
  const std::scoped_lock lock(machine.mutex);
  return machine.faults.erase(name) > 0;
}

int architecture() {
  const char* chosen = std::getenv("REFLUENT_EMULATOR_ARCHITECTURE");
  return chosen != nullptr ? std::stoi(chosen) : 90;
}

void stall(cudaStream_t stream, bool is_stalled) {
  const std::scoped_lock lock(machine.mutex);
  resolve(stream)->is_stalled = is_stalled;
}

static cudaError_t append(cudaStream_t stream, std::function<void()> work) {
  const std::scoped_lock lock(machine.mutex);
  stream = resolve(stream);
  require(is_capturing == (stream->capture != nullptr), "a capture takes the work of one thread and one stream");
  // As when another thread waits for the whole device.
  if (is_capturing && !stream->capture->work->empty() && takes_fault("spoiled capture")) stream->is_spoiled = true;
  if (stream->is_spoiled) return cudaErrorStreamCaptureInvalidated;
  (is_capturing ? *stream->capture->work : stream->queued).push_back(std::move(work));
  return cudaSuccess;
}

cudaError_t queue(cudaStream_t stream, std::function<void()> work) {
  return append(stream, [launch = std::move(work)] {
    count("launches");
    if (!machine.skips_launches) launch();
  });
}

void require_no_capture() { require(!is_capturing, "this call may not be made during a capture"); }

void* locate(const void* address, size_t bytes) {
  void* memory = flip(address);
  require(machine.device.hold(memory, bytes) || machine.pinned.hold(memory, bytes),
          "the device may touch only memory that is allocated for it");
  return memory;
}

void spoil(const void* address, size_t bytes) {
  constexpr size_t kEnough = 4096;
  if (bytes > 0) std::memset(locate(address, bytes), 0xff, std::min(bytes, kEnough));
}

void* original(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  void* function = handle != nullptr ? dlsym(handle, name) : nullptr;
  require(function != nullptr, "NVIDIA's libraries must be loaded");
  return function;
}

extern "C" {

int64_t emulator_count(const char* name) {
  const std::scoped_lock lock(machine.mutex);
  return name == std::string("bytes in use") ? static_cast<int64_t>(machine.device.total) : machine.counts[name];
}

void emulator_inject(const char* fault) {
  const std::scoped_lock lock(machine.mutex);
  machine.faults.insert(fault);
}

// Launches are then only counted, and what they would write means nothing.
void emulator_skip_launches(bool skips) {
  const std::scoped_lock lock(machine.mutex);
  machine.skips_launches = skips;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* devices) {
  *devices = visible_gpus();
  return *devices > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? architecture() / 10 : architecture() % 10;
  return cudaSuccess;
}

// The GPUs differ in nothing else, and a process uses only one.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  *properties = {};
  properties->uuid.bytes[15] = (visible != nullptr ? visible : "0,1")[2L * device];
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) { return device < visible_gpus() ? cudaSuccess : cudaErrorInvalidDevice; }
cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const std::scoped_lock lock(machine.mutex);
  *attributes = {.type = machine.device.hold(flip(address), 0) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* unused, size_t* all) {
  const std::scoped_lock lock(machine.mutex);
  *unused = (*all = kCapacity) - machine.device.total;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaMalloc(void** address, size_t bytes) {
  require_no_capture();
  count("allocations");
  const std::scoped_lock lock(machine.mutex);
  void* memory = machine.device.add(bytes);
  *address = flip(memory);
  return memory != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  require_no_capture();
  const std::scoped_lock lock(machine.mutex);
  *memory = machine.pinned.add(bytes);
  return *memory != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaHostGetDevicePointer(void** address, void* memory, unsigned /*flags*/) {
  *address = flip(memory);
  return cudaSuccess;
}

cudaError_t cudaFree(void* address) { return release(machine.device, flip(address)); }
cudaError_t cudaFreeHost(void* memory) { return release(machine.pinned, memory); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind direction, cudaStream_t stream) {
  const bool uploads = direction == cudaMemcpyHostToDevice;
  const bool downloads = direction == cudaMemcpyDeviceToHost;
  if (!uploads && !downloads) count("copies");
  if (uploads || downloads) {
    require_no_capture();
    const std::scoped_lock lock(machine.mutex);
    count(uploads ? "bytes uploaded" : "bytes downloaded", static_cast<int64_t>(bytes));
    if (!machine.pinned.hold(uploads ? from : to, bytes)) count("transfers of pageable memory");
  }
  return append(stream,
                [=] { std::memcpy(downloads ? to : locate(to, bytes), uploads ? from : locate(from, bytes), bytes); });
}

cudaError_t cudaMemsetAsync(void* address, int value, size_t bytes, cudaStream_t stream) {
  return append(stream, [=] { std::memset(locate(address, bytes), value, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  const std::scoped_lock lock(machine.mutex);
  machine.streams.insert(*stream = new CUstream_st());
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  require_no_capture();
  count("waits");
  const std::scoped_lock lock(machine.mutex);
  drain(resolve(stream));
  return cudaSuccess;
}

// The work has never ended the first time that it is asked about.
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  require_no_capture();
  const std::scoped_lock lock(machine.mutex);
  stream = resolve(stream);
  if (stream->is_stalled) return cudaErrorNotReady;
  if (stream->queued.empty()) return cudaSuccess;
  drain(stream);
  return cudaErrorNotReady;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const std::scoped_lock lock(machine.mutex);
  drain(resolve(stream));
  machine.streams.erase(stream);
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st();
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  require_no_capture();
  const std::scoped_lock lock(machine.mutex);
  *event = {resolve(stream), std::make_shared<bool>(false)};
  event->stream->queued.emplace_back([flag = event->has_happened] { *flag = true; });
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  require_no_capture();
  const std::scoped_lock lock(machine.mutex);
  resolve(stream)->queued.emplace_back([recorded = *event] {
    while (!*recorded.has_happened) run_next(recorded.stream);
  });
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  require_no_capture();
  const std::scoped_lock lock(machine.mutex);
  resolve(stream)->capture = new CUgraph_st();
  is_capturing = true;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  require(std::exchange(is_capturing, false), "the thread that began a capture must end it");
  const std::scoped_lock lock(machine.mutex);
  *graph = std::exchange(resolve(stream)->capture, nullptr);
  if (!std::exchange(stream->is_spoiled, false)) return cudaSuccess;
  delete std::exchange(*graph, nullptr);
  return cudaErrorStreamCaptureInvalidated;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long /*flags*/) {
  count("graphs built");
  *executable = new CUgraphExec_st{graph->work};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  require_no_capture();
  count("graphs launched");
  append(stream, [nodes = executable->work] {
    for (const auto& work : *nodes) work();
  });
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return cudaSuccess;
}

}  // extern "C"

}  // namespace emulator
