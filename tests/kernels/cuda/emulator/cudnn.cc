// cuDNN's graph API. Given the properties of an H100, the library itself checks the descriptors, ranks its engines and
// makes the plans, all with no GPU. Only running a plan is emulated, from a record of what was described.
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "tests/kernels/cuda/emulator/machine.h"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace emulator {
namespace {

constexpr const char* kCudnn = "libcudnn.so.9";
constexpr char kH100[] = R"({"deviceName": "H100", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0,
  "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132, "warpSize": 32,
  "maxSharedMemoryPerBlock": 49152, "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
  "maxRegistersPerSM": 65536, "regsPerBlock": 65536, "maxCtasPerSM": 32, "maxThreadsPerSM": 2048,
  "maxThreadsPerBlock": 1024, "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2147483647, 65535, 65535],
  "totalGlobalMem": 85899345920, "l2CacheSize": 52428800, "smClockRateKHz": 1980000, "memClockRateKHz": 2619000})";

using Attribute = cudnnBackendAttributeName_t;

void require_success(cudnnStatus_t status) { require(status == CUDNN_STATUS_SUCCESS, "a descriptor must be valid"); }

cudnnBackendDescriptor_t properties() {
  static void* const kProperties = [] {
    cudnnBackendDescriptor_t made = nullptr;
    require_success(ORIGINAL(kCudnn, cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &made));
    require_success(ORIGINAL(kCudnn, cudnnBackendSetAttribute)(made, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                                               CUDNN_TYPE_CHAR, sizeof(kH100), kH100));
    require_success(ORIGINAL(kCudnn, cudnnBackendFinalize)(made));
    return made;
  }();
  return kProperties;
}

/// What a descriptor has been told.
struct Record {
  const Record& operator[](Attribute name) const { return *parts.at(name); }
  int64_t number(Attribute name) const { return numbers.at(name)[0]; }

  cudnnBackendDescriptorType_t type;
  std::map<Attribute, std::vector<int64_t>> numbers;  // Addresses and enumerations too.
  std::map<Attribute, std::shared_ptr<const Record>> parts;
  std::vector<cudnnBackendNumericalNote_t> notes;  // Of a configuration's engine.
};

struct Records {
  std::recursive_mutex mutex;
  std::map<cudnnBackendDescriptor_t, std::shared_ptr<Record>> all;
};

// Never destroyed, because descriptors may be while the process exits.
Records& records = *new Records();

std::vector<cudnnBackendNumericalNote_t> notes_of(cudnnBackendDescriptor_t configuration) {
  const auto get = ORIGINAL(kCudnn, cudnnBackendGetAttribute);
  cudnnBackendDescriptor_t engine = nullptr;
  int64_t count = 0;
  require_success(ORIGINAL(kCudnn, cudnnBackendCreateDescriptor)(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine));
  require_success(get(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
                      static_cast<void*>(&engine)));
  std::vector<cudnnBackendNumericalNote_t> notes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  require_success(get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, std::ssize(notes), &count,
                      notes.data()));
  ORIGINAL(kCudnn, cudnnBackendDestroyDescriptor)(engine);
  notes.resize(count);
  return notes;
}

using Sizes = std::array<int64_t, 5>;

int64_t product(const Sizes& sizes, int first) {
  int64_t total = 1;
  for (int axis = first; axis < 5; ++axis) total *= sizes[axis];
  return total;
}

/// The operands of y = conv(x, filter), in that order.
using Operands = std::array<const void*, 3>;

class Convolution {
 public:
  explicit Convolution(const Record& heuristic) {
    const Record& operation = heuristic[CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH][CUDNN_ATTR_OPERATIONGRAPH_OPS];
    unknown_ = operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR         ? 2
               : operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR ? 0
                                                                                                : 1;
    // The attributes of each kind are numbered in a row: alpha, beta and the window, and then the tensors.
    const int first =
        std::array{CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                   CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA}[unknown_];
    const auto name = [&](int place) { return static_cast<Attribute>(first + place); };
    require(operation.number(name(0)) == 1 && operation.number(name(1)) == 0, "alpha must be 1 and beta 0");
    tensors_ = {operation[name(4)], operation[name(3)], operation[name(5)]};
    x_ = dense_sizes(tensors_[0]);
    filter_ = dense_sizes(tensors_[1]);
    y_ = dense_sizes(tensors_[2]);
    groups_ = x_[1] / filter_[1];

    const Record& window = operation[name(2)];
    std::ranges::copy(window.numbers.at(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES), &strides_[2]);
    std::ranges::copy(window.numbers.at(CUDNN_ATTR_CONVOLUTION_DILATIONS), &dilations_[2]);
    std::ranges::copy(window.numbers.at(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS), &padding_[2]);
    require(window.number(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION &&
                window.number(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) ==
                    (type() == CUDA_R_64F ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT),
            "the mode must be the plain one, and sums must be in float32 or float64");
  }

  int64_t groups() const { return groups_; }

  cudaDataType_t type() const {
    const std::map<int64_t, cudaDataType_t> types = {{CUDNN_DATA_FLOAT, CUDA_R_32F},
                                                     {CUDNN_DATA_DOUBLE, CUDA_R_64F},
                                                     {CUDNN_DATA_BFLOAT16, CUDA_R_16BF},
                                                     {CUDNN_DATA_HALF, CUDA_R_16F}};
    return types.at(tensors_[0].number(CUDNN_ATTR_TENSOR_DATA_TYPE));
  }

  Operands operands_in(const Record& pack) const {
    const std::vector<int64_t>& ids = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    Operands operands{};
    for (size_t i = 0; i < 3; ++i) {
      const auto place = std::ranges::find(ids, tensors_[i].number(CUDNN_ATTR_TENSOR_UNIQUE_ID)) - ids.begin();
      const int64_t address = pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(place);
      require(address % tensors_[i].number(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 0,
              "a tensor must be as aligned as its plan was promised");
      operands[i] = std::bit_cast<const void*>(address);
    }
    return operands;
  }

  template <typename T>
  void compute(const Operands& operands) const {
    const std::array sizes = {product(x_, 0), product(filter_, 0), product(y_, 0)};
    const size_t left = (unknown_ + 1) % 3, right = (unknown_ + 2) % 3;
    const T* first = locate_elements<T>(operands[left], sizes[left]);
    const T* second = locate_elements<T>(operands[right], sizes[right]);
    std::vector<double> sums(sizes[unknown_]);
    double* totals = sums.data();
    const int64_t places = product(x_, 2), taps = product(filter_, 2), windows = product(y_, 2);
    const int64_t ins = filter_[1], outs = filter_[0];
    for (int64_t pair = 0; pair < windows * taps; ++pair) {
      const int64_t window = pair / taps, tap = pair % taps, at = place(window, tap);
      for (int64_t plane = 0; at >= 0 && plane < y_[0] * outs; ++plane) {
        const int64_t channel = plane / (outs / groups_) * ins;
        for (int64_t in = 0; in < ins; ++in) {
          const int64_t offsets[] = {((channel + in) * places) + at, (((plane % outs * ins) + in) * taps) + tap,
                                     (plane * windows) + window};
          totals[offsets[unknown_]] +=
              static_cast<double>(first[offsets[left]]) * static_cast<double>(second[offsets[right]]);
        }
      }
    }
    std::ranges::transform(sums, locate_elements<T>(operands[unknown_], sizes[unknown_]),
                           [](double sum) { return static_cast<T>(sum); });
  }

 private:
  static constexpr Sizes kOnes = {1, 1, 1, 1, 1};

  static Sizes dense_sizes(const Record& tensor) {
    Sizes sizes = kOnes;
    std::ranges::copy(tensor.numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS), sizes.begin());
    int axis = 0;
    for (const int64_t stride : tensor.numbers.at(CUDNN_ATTR_TENSOR_STRIDES))
      require(stride == product(sizes, ++axis), "tensors must be dense");
    return sizes;
  }

  // In one channel of x; or -1, in the padding.
  int64_t place(int64_t window, int64_t tap) const {
    int64_t found = 0;
    for (int axis = 2; axis < 5; ++axis) {
      const int64_t at = (window / product(y_, axis + 1) % y_[axis] * strides_[axis]) - padding_[axis] +
                         (tap / product(filter_, axis + 1) % filter_[axis] * dilations_[axis]);
      if (at < 0 || at >= x_[axis]) return -1;
      found = (found * x_[axis]) + at;
    }
    return found;
  }

  std::array<Record, 3> tensors_;
  size_t unknown_ = 0;  // The operand that it computes from the other two.
  int64_t groups_ = 0;
  Sizes x_ = kOnes, filter_ = kOnes, y_ = kOnes, strides_ = kOnes, dilations_ = kOnes, padding_ = {};
};

template <typename T>
std::vector<int64_t> as_numbers(const void* values, int64_t count) {
  return {static_cast<const T*>(values), static_cast<const T*>(values) + count};
}

}  // namespace

extern "C" {

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  require_no_capture();
  *handle = new cudnnContext();
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* descriptor) {
  require_success(ORIGINAL(kCudnn, cudnnBackendCreateDescriptor)(type, descriptor));
  const std::scoped_lock lock(records.mutex);
  records.all[*descriptor] = std::make_shared<Record>(type);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  const std::scoped_lock lock(records.mutex);
  records.all.erase(descriptor);
  return ORIGINAL(kCudnn, cudnnBackendDestroyDescriptor)(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, Attribute name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* values) {
  const std::scoped_lock lock(records.mutex);
  Record& record = *records.all.at(descriptor);
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    record.parts[name] = records.all.at(*static_cast<const cudnnBackendDescriptor_t*>(values));
  } else if (type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE) {
    record.numbers[name] = as_numbers<int64_t>(values, count);
  } else {
    record.numbers[name] = type == CUDNN_TYPE_FLOAT    ? as_numbers<float>(values, count)
                           : type == CUDNN_TYPE_DOUBLE ? as_numbers<double>(values, count)
                                                       : as_numbers<int>(values, count);
  }
  if (type == CUDNN_TYPE_HANDLE) return CUDNN_STATUS_SUCCESS;
  return ORIGINAL(kCudnn, cudnnBackendSetAttribute)(descriptor, name, type, count, values);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  const std::scoped_lock lock(records.mutex);
  const Record& record = *records.all.at(descriptor);
  const bool is_heuristic = record.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR;
  // With three groups there is no engine, so that tests reach the kernel that stands in for the library.
  if (is_heuristic && Convolution(record).groups() == 3) return CUDNN_STATUS_NOT_SUPPORTED;
  if (is_heuristic || record.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    require_no_capture();
    cudnnBackendDescriptor_t device = properties();
    require_success(ORIGINAL(kCudnn, cudnnBackendSetAttribute)(
        descriptor, is_heuristic ? CUDNN_ATTR_ENGINEHEUR_DEVICEPROP : CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP,
        CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<void*>(&device)));
  }
  return ORIGINAL(kCudnn, cudnnBackendFinalize)(descriptor);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, Attribute name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t* count, void* values) {
  const cudnnStatus_t status = ORIGINAL(kCudnn, cudnnBackendGetAttribute)(descriptor, name, type, room, count, values);
  if (status != CUDNN_STATUS_SUCCESS || name != CUDNN_ATTR_ENGINEHEUR_RESULTS) return status;
  const std::scoped_lock lock(records.mutex);
  for (int64_t i = 0; i < std::min(room, *count); ++i) {
    cudnnBackendDescriptor_t configuration = static_cast<cudnnBackendDescriptor_t*>(values)[i];
    records.all.at(configuration)->parts[name] = records.all.at(descriptor);
    records.all.at(configuration)->notes = notes_of(configuration);
  }
  return status;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  const std::scoped_lock lock(records.mutex);
  const Record& configuration = (*records.all.at(plan))[CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG];
  const Convolution convolution(configuration[CUDNN_ATTR_ENGINEHEUR_RESULTS]);
  count("library calls");
  for (const cudnnBackendNumericalNote_t note : configuration.notes) {
    require(note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE || note == CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP,
            "an engine must be a sum of products that repeats bit for bit");
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && convolution.type() == CUDA_R_32F) count("library calls in TF32");
  }
  int64_t bytes = 0;
  int64_t one = 0;
  require_success(
      cudnnBackendGetAttribute(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &one, &bytes));
  const int64_t workspace = records.all.at(pack)->number(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  require(workspace % 16 == 0, "a workspace must be aligned");
  const cudaError_t status = queue(handle->stream, [=, operands = convolution.operands_in(*records.all.at(pack))] {
    spoil(std::bit_cast<const void*>(workspace), bytes);
    dispatch(convolution.type(), [&]<typename T>(T) { convolution.compute<T>(operands); });
  });
  return status == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

}  // extern "C"

}  // namespace emulator
