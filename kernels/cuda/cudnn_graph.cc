#include "kernels/cuda/cudnn_graph.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/cuda/optional_library.h"

namespace refluent::kernels::cuda::cudnn {
namespace {

constexpr OptionalLibrary kCudnn = {"libcudnn.so.9", "a convolution on the device 'cuda' needs cuDNN 9"};
#define REFLUENT_CUDNN(function) REFLUENT_FIND(kCudnn, function)

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 512> detail{};
  REFLUENT_CUDNN(cudnnGetLastErrorString)(detail.data(), detail.size() - 1);
  fail(status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED,
       fmt::format("cuDNN failed: {}. {}", REFLUENT_CUDNN(cudnnGetErrorString)(status), detail.data()));
}

/// The configurations of engines, best first.
std::vector<Descriptor> ranked(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode);
  if (!heuristic.finish()) return {};
  const int64_t most = heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  if (most == 0) return {};
  std::vector<Descriptor> configurations;
  std::vector<cudnnBackendDescriptor_t> handles;
  while (std::ssize(handles) < most)
    handles.push_back(configurations.emplace_back(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).handle());
  const int64_t count = heuristic.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, most,
                                      static_cast<void*>(handles.data()));
  configurations.erase(configurations.begin() + std::min(count, most), configurations.end());
  return configurations;
}

bool is_sound(const Descriptor& configuration, bool allows_tensor_cores) {
  const Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t handle = engine.handle();
  configuration.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<void*>(&handle));
  // A later release may have more kinds of note than this header.
  std::vector<cudnnBackendNumericalNote_t> notes(
      engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, 0, nullptr));
  if (notes.empty()) return true;
  notes.resize(
      engine.get(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes), notes.data()));
  return std::ranges::none_of(notes, [&](cudnnBackendNumericalNote_t note) {
    switch (note) {
      case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
        return !allows_tensor_cores;
      case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
      case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
      case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
      // These round worse, and spread a NaN beyond the windows that hold it.
      case CUDNN_NUMERICAL_NOTE_FFT:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6:
      case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13:
        return true;
      default:
        return false;
    }
  });
}

}  // namespace

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t handle = nullptr;
  check(REFLUENT_CUDNN(cudnnBackendCreateDescriptor)(type, &handle));
  handle_.reset(handle, REFLUENT_CUDNN(cudnnBackendDestroyDescriptor));
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, const Descriptor& other) {
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, parts_.emplace_back(other).handle());
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, std::span<const int64_t> numbers) {
  return set(name, CUDNN_TYPE_INT64, std::ssize(numbers), numbers.data());
}

Descriptor& Descriptor::set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t count,
                            const void* values) {
  check(REFLUENT_CUDNN(cudnnBackendSetAttribute)(handle(), name, type, count, values));
  return *this;
}

int64_t Descriptor::get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, int64_t room,
                        void* values) const {
  int64_t count = 0;
  const cudnnStatus_t status = REFLUENT_CUDNN(cudnnBackendGetAttribute)(handle(), name, type, room, &count, values);
  // That is how a heuristic may say that it has no results.
  if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS && CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return 0;
  check(status);
  return count;
}

bool Descriptor::finish() const {
  const cudnnStatus_t status = REFLUENT_CUDNN(cudnnBackendFinalize)(handle());
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return false;
  check(status);
  return true;
}

cudnnDataType_t type_of(DType dtype) {
  return float_name(dtype, CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE, CUDNN_DATA_BFLOAT16, CUDNN_DATA_HALF);
}

Handle start(cudaStream_t stream) {
  cudnnHandle_t created = nullptr;
  check(REFLUENT_CUDNN(cudnnCreate)(&created));
  const Handle handle(created, REFLUENT_CUDNN(cudnnDestroy));
  check(REFLUENT_CUDNN(cudnnSetStream)(created, stream));
  return handle;
}

Plan::Plan(Handle handle, const Descriptor& configuration) : handle_(std::move(handle)) {
  plan_.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_.get())
      .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
}

std::optional<Plan> Plan::choose(const Handle& handle, const Descriptor& operation, const Limits& limits) {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle.get())
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation);
  if (!graph.finish()) return std::nullopt;
  // The second list is of engines that take nearly anything.
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : ranked(graph, mode)) {
      if (!is_sound(configuration, limits.allows_tensor_cores)) continue;
      Plan plan(handle, configuration);
      // A ranking is only a guess at what works, and an engine may decline with any status.
      if (REFLUENT_CUDNN(cudnnBackendFinalize)(plan.plan_.handle()) != CUDNN_STATUS_SUCCESS) continue;
      plan.plan_.get(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &plan.workspace_bytes_);
      if (plan.workspace_bytes_ <= limits.workspace_bytes) return plan;
    }
  }
  return std::nullopt;
}

void Plan::run(std::span<void* const> tensors, void* workspace) const {
  std::vector<int64_t> ids(tensors.size());
  std::iota(ids.begin(), ids.end(), 0);
  Descriptor addresses(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  addresses.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::ssize(tensors),
           static_cast<const void*>(tensors.data()))
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace);
  check(REFLUENT_CUDNN(cudnnBackendFinalize)(addresses.handle()));
  check(REFLUENT_CUDNN(cudnnBackendExecute)(handle_.get(), plan_.handle(), addresses.handle()));
}

}  // namespace refluent::kernels::cuda::cudnn
