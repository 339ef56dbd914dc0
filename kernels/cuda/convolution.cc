// The three convolutions, on cuDNN.
#include <array>
#include <limits>

#include "kernels/cuda/compile.h"
#include "kernels/cuda/cudnn_graph.h"
#include "kernels/window.h"

namespace refluent::kernels::cuda {
namespace {

using enum ir::OpKind;
using cudnn::Descriptor;
using cudnn::Plan;

// Besides room for the operands in another layout, which the engines of tensor cores ask for.
constexpr int64_t kSpareWorkspaceBytes = int64_t{256} << 20U;
// Its engines count places in 32 bits.
constexpr int64_t kFarthest = std::numeric_limits<int32_t>::max() / 4;

/// Something of x, the filter and y in y = conv(x, filter).
template <typename T>
using Three = std::array<T, 3>;

/// What cuDNN calls one of the three convolutions, and its parts.
struct Names {
  ir::OpKind kind;
  Three<size_t> operands;  // Their places in a request.
  cudnnBackendDescriptorType_t operation;
  Three<cudnnBackendAttributeName_t> tensors;
  cudnnBackendAttributeName_t window, alpha, beta;
};

constexpr auto kNames = std::to_array<Names>({
    {kConv,
     {0, 1, 2},
     CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y},
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {kConvInputGradient,
     {2, 1, 0},
     CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {kConvFilterGradient,
     {0, 2, 1},
     CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY},
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
});

const Names& names_of(const Request& request) { return *std::ranges::find(kNames, request.kind, &Names::kind); }

/// A convolution as cuDNN takes it: with two or three spatial axes. The sizes of the channels tell it the groups.
struct Geometry {
  explicit Geometry(const Request& request) {
    const Three<Shape> given = convolution_shapes(request);
    const WindowGeometry window(request.attributes, given[0], given[1], given[2]);
    for (size_t i = 0; i < 3; ++i) shapes[i] = {given[i][0], given[i][1]};
    for (const WindowGeometry::Axis& axis : std::span(window.axes).last(given[0].size() == 5 ? 3 : 2)) {
      const int64_t span = ((axis.extent - 1) * axis.dilation) + 1;
      is_usual &= std::min(axis.before, axis.after) >= 0 &&
                  std::max({span, axis.stride, axis.dilation, axis.before, axis.after}) < kFarthest;
      if (!is_usual) return;
      shapes[0].push_back(axis.input);
      shapes[1].push_back(axis.extent);
      shapes[2].push_back(axis.output);
      strides.push_back(axis.stride);
      dilations.push_back(axis.extent > 1 ? axis.dilation : 1);
      // More engines take equal padding at both ends, and the end of it often lies beyond the last window.
      const int64_t slack = axis.input + (2 * axis.before) - span;
      before.push_back(axis.before);
      after.push_back(slack >= 0 && (slack / axis.stride) + 1 == axis.output ? axis.before : axis.after);
    }
  }

  bool is_usual = true;
  Three<Shape> shapes;
  ir::Integers strides, dilations, before, after;
};

/// Of tensors whose addresses are multiples of `alignment`.
std::optional<Descriptor> describe(const Request& request, const Geometry& geometry, int64_t alignment) {
  const Names& names = names_of(request);
  const DType dtype = request.output().dtype;
  Descriptor window(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  window.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn::type_of(ir::widened(dtype)))
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::ssize(geometry.strides))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, geometry.strides)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, geometry.dilations)
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, geometry.before)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, geometry.after);
  if (!window.finish()) return std::nullopt;

  Descriptor operation(names.operation);
  operation.set(names.window, window);
  for (size_t i = 0; i < 3; ++i) {
    Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    tensor.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, static_cast<int64_t>(names.operands[i]))
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, cudnn::type_of(dtype))
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, geometry.shapes[i])
        .set(CUDNN_ATTR_TENSOR_STRIDES, dense_strides(geometry.shapes[i]))
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment);
    if (!tensor.finish()) return std::nullopt;
    operation.set(names.tensors[i], tensor);
  }
  // With a beta of zero, the output is not read.
  ir::dispatch_float(ir::widened(dtype), [&]<typename T>(T) {
    const cudnnBackendAttributeType_t type = std::is_same_v<T, float> ? CUDNN_TYPE_FLOAT : CUDNN_TYPE_DOUBLE;
    operation.set(names.alpha, type, T{1}).set(names.beta, type, T{0});
  });
  return operation.finish() ? std::optional(operation) : std::nullopt;
}

class Cudnn final : public Library {
 public:
  Cudnn(GpuStream& stream, bool allow_tf32) : handle_(cudnn::start(stream.handle())), allow_tf32_(allow_tf32) {}

  void add(Launches& launches, Request& request) override {
    make_dense(request);
    const Geometry geometry(request);
    // A slice may start anywhere, and an engine faults on addresses that are less aligned than it was promised.
    const std::optional<Plan> aligned = choose(request, geometry, kWidestLoad);
    const std::optional<Plan> anywhere = aligned ? choose(request, geometry, size_of(request.output().dtype)) : aligned;
    if (!aligned || !anywhere) {
      launches.fall_back("cuDNN has no deterministic engine for it");
      return add_plain_convolution(launches, request);
    }
    const int64_t bytes = std::max({aligned->workspace_bytes(), anywhere->workspace_bytes(), int64_t{1}});
    launches.library([aligned = *aligned, anywhere = *anywhere,
                      workspace = launches.scratch(DType::kBool, bytes)](std::byte* const* pointers) {
      const std::array<void*, 3> tensors = {pointers[0], pointers[1], pointers[2]};
      const auto is_aligned = [](void* tensor) { return reinterpret_cast<uintptr_t>(tensor) % kWidestLoad == 0; };
      (std::ranges::all_of(tensors, is_aligned) ? aligned : anywhere).run(tensors, workspace.in(pointers));
    });
  }

 private:
  std::optional<Plan> choose(const Request& request, const Geometry& geometry, size_t alignment) const {
    if (!geometry.is_usual) return std::nullopt;
    const std::optional<Descriptor> operation = describe(request, geometry, static_cast<int64_t>(alignment));
    if (!operation) return std::nullopt;
    const DType dtype = request.output().dtype;
    // On tensor cores, float32 is TF32.
    Plan::Limits limits{dtype != DType::kFloat32 || allow_tf32_, kSpareWorkspaceBytes};
    for (const Shape& shape : geometry.shapes)
      limits.workspace_bytes += 2 * element_count(shape) * static_cast<int64_t>(size_of(dtype));
    return Plan::choose(handle_, *operation, limits);
  }

  cudnn::Handle handle_;
  bool allow_tf32_;
};

}  // namespace

std::array<Shape, 3> convolution_shapes(const Request& request) {
  const Three<const Layout*> layouts = {request.inputs.data(), &request.inputs[1], &request.output()};
  const auto [x, filter, y] = names_of(request).operands;
  return {layouts[x]->shape, layouts[filter]->shape, layouts[y]->shape};
}

std::unique_ptr<Library> start_cudnn(GpuStream& stream, bool allow_tf32) {
  return std::make_unique<Cudnn>(stream, allow_tf32);
}

}  // namespace refluent::kernels::cuda
