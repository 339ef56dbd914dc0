// Chooses among the ways to convolve.
#include "kernels/cpu/windows/convolution.h"

#include "kernels/cpu/sequence.h"

namespace refluent::kernels::cpu {
namespace {

using enum ir::OpKind;

// Up to this many channels in a group, vectors along them would be mostly empty.
constexpr int64_t kFewChannels = 3;

// oneDNN adds up a filter's gradient in float32, which would lose its digits over many more terms than this.
constexpr int64_t kMostTerms = 1 << 16;

/// A filter's gradient as the sum of those of a few images at a time.
std::optional<Compiled> compile_onednn_in_parts(Convolution& convolution, const Pool& pool) {
  const int64_t images = convolution.x.shape[0];
  const int64_t most_images = kMostTerms / convolution.window.outputs();
  if (convolution.kind != kConvFilterGradient || images <= most_images)
    return compile_onednn_convolution(convolution, pool);
  if (most_images == 0) return std::nullopt;

  constexpr int64_t kBytes = sizeof(float);
  const int64_t parts = ceil_divide(images, most_images);
  const int64_t weights = element_count(convolution.filter.shape);
  Sequence sequence;
  const Sequence::Address partial = sequence.allocate(parts * weights * kBytes);
  Convolution some = convolution;
  for (int64_t part = 0; part < parts; ++part) {
    const int64_t first = part_start(images, parts, part);
    some.x.shape[0] = some.y.shape[0] = part_start(images, parts, part + 1) - first;
    std::optional<Compiled> compiled = compile_onednn_convolution(some, pool);
    if (!compiled) return std::nullopt;
    sequence.append(std::move(*compiled),
                    {Sequence::kFirst + (first * some.x.strides[0] * kBytes),
                     Sequence::kSecond + (first * some.y.strides[0] * kBytes), partial + (part * weights * kBytes)});
  }
  const Shape shape = {parts, weights};
  const Region sum{.shape = shape,
                   .inputs = {{DType::kFloat32, shape, {weights, 1}}},
                   .outputs = {{0, kSum, {DType::kFloat32, shape, {0, 1}}}}};
  sequence.append(compile_region(sum, pool), {partial, Sequence::kOutput});
  some.x.shape[0] = some.y.shape[0] = images;
  convolution = some;
  return std::move(sequence).finish();
}

std::optional<Compiled> choose(Convolution& convolution, const Pool& pool, const native::Target& target) {
  if (auto compiled = compile_winograd(convolution, pool, target)) return compiled;
  if (auto compiled = compile_unfolded_windows(convolution, pool)) return compiled;
  if (auto compiled = compile_depthwise_filter_gradient(convolution, pool)) return compiled;
  const bool is_single = convolution.x.dtype == DType::kFloat32;
  const int64_t width =
      convolution.kind == kConvInputGradient ? convolution.group_inputs() : convolution.group_outputs();
  // oneDNN can run its vectors across the groups.
  if (is_single && convolution.groups > 1 && width <= kFewChannels) {
    if (auto compiled = compile_onednn_in_parts(convolution, pool)) return compiled;
  }
  if (convolution.kind == kConvInputGradient && convolution.groups == 1 && width <= kFewChannels &&
      convolution.group_outputs() >= 8) {
    return compile_scattered_windows(convolution, pool);
  }
  return compile_windowed_products(convolution, pool);
}

}  // namespace

Convolution::Convolution(const Request& request)
    : kind(request.kind),
      x(kind == kConvInputGradient ? request.output() : request.inputs[0]),
      filter(kind == kConvFilterGradient ? request.output() : request.inputs[1]),
      y(kind == kConv ? request.output() : request.inputs[kind == kConvInputGradient ? 0 : 1]),
      window(request.attributes, x.shape, filter.shape, y.shape),
      groups(request.attributes.integer("groups")),
      filter_is_invariant(kind != kConvFilterGradient && request.invariant.size() > 1 && request.invariant[1]) {
  for (WindowGeometry::Axis& axis : window.axes) {
    // A step that is never taken may be too large to multiply.
    if (axis.extent == 1) axis.dilation = 1;
    if (axis.output == 1) axis.stride = 1;
    axis.after = std::max<int64_t>(0, axis.place(axis.output - 1, axis.extent - 1) + 1 - axis.input);
  }
}

std::array<Layout*, 3> Convolution::arguments() {
  if (kind == kConv) return {&x, &filter, &y};
  if (kind == kConvInputGradient) return {&y, &filter, &x};
  return {&x, &y, &filter};
}

void make_channels_last(Layout& layout) {
  int64_t stride = layout.shape[1];
  layout.strides[1] = 1;
  for (size_t axis = layout.shape.size(); axis-- > 2; stride *= layout.shape[axis]) layout.strides[axis] = stride;
  layout.strides[0] = stride;
}

std::pair<int64_t, int64_t> reach(const WindowGeometry::Axis& axis, int64_t tap) {
  const int64_t first = ceil_divide(std::max<int64_t>(0, -axis.place(0, tap)), axis.stride);
  const int64_t end = ceil_divide(std::max<int64_t>(0, axis.input - axis.place(0, tap)), axis.stride);
  return {first, std::min(end, axis.output)};
}

Offsets spatial_offsets(const Layout& layout) {
  std::vector<Offsets::Axis> axes;
  for (size_t axis = 2; axis < layout.shape.size(); ++axis) axes.push_back({layout.shape[axis], layout.strides[axis]});
  return Offsets(axes);
}

std::optional<Compiled> compile_convolution(const Request& request, const Pool& pool, const native::Target& target) {
  Convolution convolution(request);
  std::optional<Compiled> compiled = choose(convolution, pool, target);
  if (!compiled) return std::nullopt;
  const auto [first, second, output] = convolution.arguments();
  compiled->input_strides = {first->strides, second->strides};
  compiled->output_strides = {output->strides};
  return compiled;
}

}  // namespace refluent::kernels::cpu
