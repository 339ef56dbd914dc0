// cuDNN's convolutions. The descriptors and the output's size are the library's own, which needs no GPU for them.
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <vector>

#include "tests/kernels/cuda/emulator/machine.h"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace emulator {
namespace {

constexpr const char* kCudnn = "libcudnn.so.9";
constexpr size_t kWorkspaceBytes = 1000;
// In each of the three kinds, this algorithm is a sum of products that repeats bit for bit.
constexpr int kSound = 1;

using Sizes = std::array<int, 5>;

void require_success(cudnnStatus_t status) { require(status == CUDNN_STATUS_SUCCESS, "a descriptor must be valid"); }

int64_t product(const Sizes& sizes, int first) {
  int64_t total = 1;
  for (int axis = first; axis < 5; ++axis) total *= sizes[axis];
  return total;
}

/// The operands of y = conv(x, filter), in that order.
using Operands = std::array<const void*, 3>;

class Convolution {
 public:
  Convolution(cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t filter, cudnnConvolutionDescriptor_t window,
              cudnnTensorDescriptor_t y) {
    cudnnTensorFormat_t format{};
    require_success(ORIGINAL(kCudnn, cudnnGetFilterNdDescriptor)(filter, 5, &type_, &format, &rank_, filter_.data()));
    require(rank_ >= 4 && format == CUDNN_TENSOR_NCHW, "a filter must have two or three spatial axes, at its end");
    // The library gives zeros for the axes that there are not.
    if (rank_ == 4) filter_.back() = 1;
    read_dense(x, x_);
    read_dense(y, y_);
    int axes = 0;
    cudnnConvolutionMode_t mode{};
    cudnnDataType_t computes_in{};
    require_success(ORIGINAL(kCudnn, cudnnGetConvolutionNdDescriptor)(window, 3, &axes, &padding_[2], &strides_[2],
                                                                      &dilations_[2], &mode, &computes_in));
    require(mode == CUDNN_CROSS_CORRELATION && computes_in == type_, "the mode and the type must be the plain ones");
    require_success(ORIGINAL(kCudnn, cudnnGetConvolutionGroupCount)(window, &groups_));
    require_success(ORIGINAL(kCudnn, cudnnGetConvolutionMathType)(window, &math_));
    Sizes expected = kOnes;
    require_success(ORIGINAL(kCudnn, cudnnGetConvolutionNdForwardOutputDim)(window, x, filter, rank_, expected.data()));
    require(y_ == expected && x_[1] == groups_ * filter_[1], "a convolution's sizes must agree");
  }

  /// Ranks an FFT first, and for gradients then one that does not repeat. With three groups there is no other, so that
  /// tests reach the kernel that stands in for the library.
  template <typename Ranked>
  cudnnStatus_t rank(int fft, bool is_gradient, int wanted, int* found, Ranked* ranking) const {
    *found = 0;
    for (const int algorithm : {fft, 0, kSound}) {
      if (*found == wanted) break;
      const bool works = algorithm == kSound ? groups_ != 3 : algorithm == fft || is_gradient;
      ranking[(*found)++] = {.algo = static_cast<decltype(Ranked::algo)>(algorithm),
                             .status = works ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
                             .determinism = algorithm == 0 ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC};
    }
    return CUDNN_STATUS_SUCCESS;
  }

  /// Computes one of the operands from the other two.
  cudnnStatus_t solve(cudnnHandle_t handle, int algorithm, const void* alpha, const void* beta, Operands operands,
                      size_t unknown, void* workspace, size_t workspace_bytes) const {
    const bool is_single = type_ == CUDNN_DATA_FLOAT;
    require_plain_scales(alpha, beta, is_single);
    require(algorithm == kSound && workspace_bytes >= kWorkspaceBytes, "an algorithm must be sound, and have room");
    for (const void* address : {operands[0], operands[1], operands[2], static_cast<const void*>(workspace)})
      require(reinterpret_cast<uintptr_t>(address) % 16 == 0, "tensors must be aligned to 16 bytes");
    count("library calls");
    if (is_single && math_ != CUDNN_FMA_MATH) count("library calls in TF32");
    queue(handle->stream, [=, *this] {
      spoil(workspace, workspace_bytes);
      is_single ? compute<float>(operands, unknown) : compute<double>(operands, unknown);
    });
    return CUDNN_STATUS_SUCCESS;
  }

 private:
  static constexpr Sizes kOnes = {1, 1, 1, 1, 1};

  void read_dense(cudnnTensorDescriptor_t tensor, Sizes& sizes) const {
    cudnnDataType_t type{};
    int rank = 0;
    Sizes strides{};
    require_success(
        ORIGINAL(kCudnn, cudnnGetTensorNdDescriptor)(tensor, 5, &type, &rank, sizes.data(), strides.data()));
    if (rank == 4) sizes.back() = 1;
    require(type == type_ && rank == rank_, "a convolution's types and ranks must agree");
    for (int axis = 0; axis < rank; ++axis) require(strides[axis] == product(sizes, axis + 1), "tensors must be dense");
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

  template <typename T>
  void compute(const Operands& operands, size_t unknown) const {
    const std::array sizes = {product(x_, 0), product(filter_, 0), product(y_, 0)};
    const size_t left = (unknown + 1) % 3, right = (unknown + 2) % 3;
    const T* first = locate_elements<T>(operands[left], sizes[left]);
    const T* second = locate_elements<T>(operands[right], sizes[right]);
    std::vector<double> sums(sizes[unknown]);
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
          totals[offsets[unknown]] += static_cast<double>(first[offsets[left]]) * second[offsets[right]];
        }
      }
    }
    std::ranges::copy(sums, locate_elements<T>(operands[unknown], sizes[unknown]));
  }

  cudnnDataType_t type_{};
  cudnnMathType_t math_{};
  int rank_ = 0, groups_ = 0;
  Sizes x_ = kOnes, filter_ = kOnes, y_ = kOnes, strides_ = kOnes, dilations_ = kOnes, padding_ = {};
};

cudnnStatus_t measure_workspace(size_t* bytes) {
  *bytes = kWorkspaceBytes;
  return CUDNN_STATUS_SUCCESS;
}

using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Window = cudnnConvolutionDescriptor_t;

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

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, Tensor x, Filter filter, Window window, Tensor y,
                                                     int wanted, int* found, cudnnConvolutionFwdAlgoPerf_t* ranking) {
  return Convolution(x, filter, window, y).rank(CUDNN_CONVOLUTION_FWD_ALGO_FFT, false, wanted, found, ranking);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(cudnnHandle_t, Filter filter, Tensor y, Window window,
                                                          Tensor x, int wanted, int* found,
                                                          cudnnConvolutionBwdDataAlgoPerf_t* ranking) {
  return Convolution(x, filter, window, y).rank(CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT, true, wanted, found, ranking);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(cudnnHandle_t, Tensor x, Tensor y, Window window,
                                                            Filter filter, int wanted, int* found,
                                                            cudnnConvolutionBwdFilterAlgoPerf_t* ranking) {
  return Convolution(x, filter, window, y).rank(CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT, true, wanted, found, ranking);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, Tensor, Filter, Window, Tensor,
                                                      cudnnConvolutionFwdAlgo_t, size_t* bytes) {
  return measure_workspace(bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(cudnnHandle_t, Filter, Tensor, Window, Tensor,
                                                           cudnnConvolutionBwdDataAlgo_t, size_t* bytes) {
  return measure_workspace(bytes);
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnnHandle_t, Tensor, Tensor, Window, Filter,
                                                             cudnnConvolutionBwdFilterAlgo_t, size_t* bytes) {
  return measure_workspace(bytes);
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha, Tensor x, const void* image,
                                      Filter filter, const void* weights, Window window,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace, size_t bytes,
                                      const void* beta, Tensor y, void* output) {
  return Convolution(x, filter, window, y)
      .solve(handle, algorithm, alpha, beta, {image, weights, output}, 2, workspace, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha, Filter filter, const void* weights,
                                           Tensor y, const void* output, Window window,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace, size_t bytes,
                                           const void* beta, Tensor x, void* image) {
  return Convolution(x, filter, window, y)
      .solve(handle, algorithm, alpha, beta, {image, weights, output}, 0, workspace, bytes);
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha, Tensor x, const void* image,
                                             Tensor y, const void* output, Window window,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm, void* workspace, size_t bytes,
                                             const void* beta, Filter filter, void* weights) {
  return Convolution(x, filter, window, y)
      .solve(handle, algorithm, alpha, beta, {image, weights, output}, 1, workspace, bytes);
}

}  // extern "C"

}  // namespace emulator
