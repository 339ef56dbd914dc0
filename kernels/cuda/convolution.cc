// The three convolutions, on cuDNN.
#include <cudnn.h>

#include <array>
#include <limits>

#include "kernels/cuda/compile.h"
#include "kernels/window.h"

namespace refluent::kernels::cuda {
namespace {

using enum ir::OpKind;

constexpr size_t kMostWorkspaceBytes = size_t{256} << 20U;
constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) ir::fail("cuDNN failed: {}", cudnnGetErrorString(status));
}

using Handle = Owned<cudnnHandle_t, cudnnDestroy>;
using Tensor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

/// A convolution as cuDNN takes it: with two or three spatial axes, and equal padding at both ends of each. Any more
/// at one end is written into a larger copy of the image.
struct Geometry {
  explicit Geometry(const Request& request) {
    const auto shapes = convolution_shapes(request);
    const WindowGeometry window(request.attributes, shapes[0], shapes[1], shapes[2]);
    x = padded = {shapes[0][0], shapes[0][1]};
    filter = {shapes[1][0], shapes[1][1]};
    y = {shapes[2][0], shapes[2][1]};
    for (const WindowGeometry::Axis& axis : std::span(window.axes).last(shapes[0].size() == 5 ? 3 : 2)) {
      const int64_t span = ((axis.extent - 1) * axis.dilation) + 1;
      is_usual &= axis.before >= 0 && axis.after >= 0 && std::max(axis.before, axis.after) < span &&
                  std::max({span, axis.stride, axis.dilation}) < kLargest / 4;
      if (!is_usual) return;
      // The end of the padding often lies beyond the last window.
      const int64_t slack = axis.input + (2 * axis.before) - span;
      const int64_t after = slack >= 0 && (slack / axis.stride) + 1 == axis.output ? axis.before : axis.after;
      const int64_t both = std::min(axis.before, after);
      x.push_back(axis.input);
      padded.push_back(axis.input + axis.before + after - (2 * both));
      starts.push_back(axis.before - both);
      filter.push_back(axis.extent);
      y.push_back(axis.output);
      padding.push_back(static_cast<int>(both));
      strides.push_back(static_cast<int>(axis.stride));
      dilations.push_back(static_cast<int>(axis.extent > 1 ? axis.dilation : 1));
    }
    is_usual &= std::max({element_count(padded), element_count(filter), element_count(y)}) <= kLargest;
  }

  /// Of the image within its padded copy.
  int64_t offset() const {
    const Strides steps = dense_strides(padded);
    int64_t sum = 0;
    for (size_t axis = 0; axis < starts.size(); ++axis) sum += starts[axis] * steps[2 + axis];
    return sum;
  }

  bool is_usual = true;
  Shape x, padded, filter, y, starts;
  std::vector<int> padding, strides, dilations;
};

std::vector<int> narrowed(const Shape& sizes) { return {sizes.begin(), sizes.end()}; }

Tensor describe(const Shape& shape, cudnnDataType_t type) {
  Tensor tensor;
  check(cudnnCreateTensorDescriptor(tensor.place()));
  check(cudnnSetTensorNdDescriptor(tensor, type, static_cast<int>(shape.size()), narrowed(shape).data(),
                                   narrowed(dense_strides(shape)).data()));
  return tensor;
}

class Call {
 public:
  Call(std::shared_ptr<const Handle> handle, const Request& request, const Geometry& geometry, bool allow_tf32)
      : handle_(std::move(handle)), kind_(request.kind), dtype_(request.output().dtype) {
    const cudnnDataType_t type = float_name(dtype_, CUDNN_DATA_FLOAT, CUDNN_DATA_DOUBLE);
    x_ = describe(geometry.padded, type);
    y_ = describe(geometry.y, type);
    check(cudnnCreateFilterDescriptor(filter_.place()));
    check(cudnnSetFilterNdDescriptor(filter_, type, CUDNN_TENSOR_NCHW, static_cast<int>(geometry.filter.size()),
                                     narrowed(geometry.filter).data()));
    check(cudnnCreateConvolutionDescriptor(window_.place()));
    check(cudnnSetConvolutionNdDescriptor(window_, static_cast<int>(geometry.padding.size()), geometry.padding.data(),
                                          geometry.strides.data(), geometry.dilations.data(), CUDNN_CROSS_CORRELATION,
                                          type));
    check(cudnnSetConvolutionGroupCount(window_, static_cast<int>(request.attributes.integer("groups"))));
    // cuDNN's default is to use TF32.
    check(cudnnSetConvolutionMathType(window_,
                                      dtype_ == DType::kFloat32 && !allow_tf32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH));

    // Only sums of products will do. FFT and Winograd round worse, and spread a NaN beyond the windows that hold it.
    if (kind_ == kConv) {
      choose<cudnnConvolutionFwdAlgoPerf_t>(
          cudnnGetConvolutionForwardAlgorithm_v7, cudnnGetConvolutionForwardWorkspaceSize, x_, filter_, y_,
          {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM, CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
           CUDNN_CONVOLUTION_FWD_ALGO_GEMM});
    } else if (kind_ == kConvInputGradient) {
      choose<cudnnConvolutionBwdDataAlgoPerf_t>(cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                                cudnnGetConvolutionBackwardDataWorkspaceSize, filter_, y_, x_,
                                                {CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, CUDNN_CONVOLUTION_BWD_DATA_ALGO_0});
    } else {
      choose<cudnnConvolutionBwdFilterAlgoPerf_t>(
          cudnnGetConvolutionBackwardFilterAlgorithm_v7, cudnnGetConvolutionBackwardFilterWorkspaceSize, x_, y_,
          filter_,
          {CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0,
           CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3});
    }
  }

  bool is_possible() const { return algorithm_.has_value(); }
  size_t workspace_bytes() const { return workspace_bytes_; }

  void run(const void* first, const void* second, void* output, void* workspace) const {
    // Alpha and beta, in the tensors' type. With a beta of zero, the output is not read.
    static constexpr std::array<float, 2> kSingles = {1, 0};
    static constexpr std::array<double, 2> kDoubles = {1, 0};
    const void* alpha = float_name<const void*>(dtype_, kSingles.data(), kDoubles.data());
    const void* beta = float_name<const void*>(dtype_, &kSingles[1], &kDoubles[1]);
    if (kind_ == kConv) {
      check(cudnnConvolutionForward(*handle_, alpha, x_, first, filter_, second, window_,
                                    static_cast<cudnnConvolutionFwdAlgo_t>(*algorithm_), workspace, workspace_bytes_,
                                    beta, y_, output));
    } else if (kind_ == kConvInputGradient) {
      check(cudnnConvolutionBackwardData(*handle_, alpha, filter_, second, y_, first, window_,
                                         static_cast<cudnnConvolutionBwdDataAlgo_t>(*algorithm_), workspace,
                                         workspace_bytes_, beta, x_, output));
    } else {
      check(cudnnConvolutionBackwardFilter(*handle_, alpha, x_, first, y_, second, window_,
                                           static_cast<cudnnConvolutionBwdFilterAlgo_t>(*algorithm_), workspace,
                                           workspace_bytes_, beta, filter_, output));
    }
  }

 private:
  // The best ranked of the allowed algorithms that repeats bit for bit. Timing them would choose differently from one
  // process to the next.
  template <typename Ranked>
  void choose(auto rank, auto measure_workspace, const auto& first, const auto& second, const auto& output,
              std::initializer_list<decltype(Ranked::algo)> allowed) {
    std::array<Ranked, 16> ranking{};
    int count = 0;
    const cudnnStatus_t status =
        rank(*handle_, first, second, window_, output, static_cast<int>(ranking.size()), &count, ranking.data());
    if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return;
    check(status);
    for (const Ranked& candidate : std::span(ranking).first(count)) {
      const bool suits = candidate.status == CUDNN_STATUS_SUCCESS && candidate.determinism == CUDNN_DETERMINISTIC &&
                         std::ranges::count(allowed, candidate.algo) > 0;
      // The ranking's own figure may be for another math type.
      if (suits &&
          measure_workspace(*handle_, first, second, window_, output, candidate.algo, &workspace_bytes_) ==
              CUDNN_STATUS_SUCCESS &&
          workspace_bytes_ <= kMostWorkspaceBytes) {
        algorithm_ = candidate.algo;
        return;
      }
    }
  }

  std::shared_ptr<const Handle> handle_;
  ir::OpKind kind_;
  DType dtype_;
  Tensor x_, y_;
  Owned<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor> filter_;
  Owned<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor> window_;
  std::optional<int> algorithm_;
  size_t workspace_bytes_ = 0;
};

/// A slice may start anywhere, but this interface of cuDNN cannot be told so when it chooses an algorithm. Such an
/// operand goes through scratch memory.
class AlignedOperand {
 public:
  AlignedOperand(Launches& launches, Pointer given, const Layout& layout)
      : stream_(&launches.stream()),
        given_(given),
        spare_(given.is_scratch ? given : launches.scratch(given.dtype, element_count(layout.shape))),
        shape_(layout.shape) {}

  std::byte* in(std::byte* const* pointers) const { return (is_aligned(pointers) ? given_ : spare_).in(pointers); }

  std::byte* fetch(std::byte* const* pointers) const {
    if (!is_aligned(pointers)) stream_->copy(spare_.in(pointers), {given_.dtype, shape_, given_.in(pointers)});
    return in(pointers);
  }

  void store(std::byte* const* pointers) const {
    if (!is_aligned(pointers)) stream_->copy(given_.in(pointers), {given_.dtype, shape_, spare_.in(pointers)});
  }

 private:
  bool is_aligned(std::byte* const* pointers) const {
    return reinterpret_cast<uintptr_t>(given_.in(pointers)) % kWidestLoad == 0;
  }

  GpuStream* stream_;
  Pointer given_, spare_;
  Shape shape_;
};

class Cudnn final : public Library {
 public:
  Cudnn(GpuStream& stream, bool allow_tf32) : allow_tf32_(allow_tf32) {
    check(cudnnCreate(handle_->place()));
    check(cudnnSetStream(*handle_, stream.handle()));
  }

  void add(Launches& launches, Request& request) override {
    make_dense(request);
    const Geometry geometry(request);
    const auto call = geometry.is_usual ? std::make_shared<Call>(handle_, request, geometry, allow_tf32_) : nullptr;
    if (!call || !call->is_possible()) return add_plain_convolution(launches, request);

    std::vector<Pointer> operands = launches.operands();
    const bool writes_image = request.kind == kConvInputGradient;
    Pointer& padded = operands[writes_image ? 2 : 0];
    const Pointer image = padded;
    const bool pads = geometry.padded != geometry.x;
    const Strides image_strides = dense_strides(geometry.x);
    const Strides padded_strides = dense_strides(geometry.padded);
    if (pads) padded = launches.scratch(image.dtype, element_count(geometry.padded));
    if (pads && !writes_image) {
      add_fill(launches, padded, element_count(geometry.padded), Array::scalar(0));
      add_copy(launches, geometry.x, image, image_strides, padded + geometry.offset(), padded_strides);
    }
    const Pointer workspace = launches.scratch(DType::kBool, static_cast<int64_t>(call->workspace_bytes()));
    launches.library([call, workspace, first = AlignedOperand(launches, operands[0], request.inputs[0]),
                      second = AlignedOperand(launches, operands[1], request.inputs[1]),
                      output = AlignedOperand(launches, operands[2], request.output())](std::byte* const* pointers) {
      call->run(first.fetch(pointers), second.fetch(pointers), output.in(pointers),
                call->workspace_bytes() > 0 ? workspace.in(pointers) : nullptr);
      output.store(pointers);
    });
    if (pads && writes_image)
      add_copy(launches, geometry.x, padded + geometry.offset(), padded_strides, image, image_strides);
  }

 private:
  std::shared_ptr<Handle> handle_ = std::make_shared<Handle>();
  bool allow_tf32_;
};

}  // namespace

std::array<Shape, 3> convolution_shapes(const Request& request) {
  const Shape& first = request.inputs[0].shape;
  const Shape& second = request.inputs[1].shape;
  if (request.kind == kConv) return {first, second, request.output().shape};
  if (request.kind == kConvInputGradient) return {request.output().shape, second, first};
  return {first, request.output().shape, second};
}

std::unique_ptr<Library> start_cudnn(GpuStream& stream, bool allow_tf32) {
  return std::make_unique<Cudnn>(stream, allow_tf32);
}

}  // namespace refluent::kernels::cuda
