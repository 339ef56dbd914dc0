// Convolution, pooling and resampling.
#include "interop/convolution.h"
#include "interop/grid_sample.h"
#include "interop/onnx/node.h"
#include "nn/resize.h"
#include "ops/scaling.h"

namespace refluent::importers::onnx {
namespace {

using nn::internal::AxisResize;
using nn::internal::Coordinates;
using nn::internal::Filter;
using nn::internal::Resampling;
using nn::internal::Rounding;

WindowLayout window_of(const Node& n) {
  const std::string rule = n.text("auto_pad", "NOTSET");
  WindowLayout window{n.integers("kernel_shape"), n.integers("strides"), n.integers("dilations")};
  if (rule == "NOTSET" || rule.empty()) window.padding = n.integers("pads");
  if (rule.starts_with("SAME")) window.same = rule == "SAME_UPPER" ? SamePadding::kOddLast : SamePadding::kOddFirst;
  window.ceil_mode = n.flag("ceil_mode");
  window.keeps_short_axis = true;  // As ONNX Runtime does, and converted Paddle models need.
  return window;
}

WindowLayout pooling_window(const Node& n) { return completed(window_of(n), n[0]); }

Integers spatial_axes(const Variable& x) { return axis_range(2, x.rank()); }

Variable conv_transpose(const Node& n) {
  Integers sizes = n.integers("output_shape");
  if (std::ssize(sizes) == n[0].rank() && sizes.size() > 2) sizes.erase(sizes.begin(), sizes.begin() + 2);
  return convolve_transposed(n[0], n[1], n.maybe(2), window_of(n), n.integer("group", 1), n.integers("output_padding"),
                             as_sizes(sizes));
}

Variables max_pool(const Node& n) {
  const Variable& x = n[0];
  auto [values, places] = nn::internal::window_maxima(x, pooling_window(n));
  if (!n.wants(1)) return {values};
  if (n.flag("storage_order")) {  // Column-major.
    Variable rest = std::exchange(places, zeros_like(places));
    for (int axis = x.rank() - 1; axis >= 2; --axis) {
      const Operand size = to_operand(x.size(axis));
      places = places * size + rest % size;
      rest = floor_divide(rest, size);
    }
  }
  Sizes planes(x.rank(), 1);
  planes[0] = x.size(0);
  planes[1] = x.size(1);
  const Size area = ops::count_along(x, spatial_axes(x));
  return {values, reshape(arange(n.program, planes[0] * planes[1]), planes) * to_operand(area) + places};
}

Variable lp_pool(const Node& n) {
  const double p = n.real("p", 2);
  const Variable sums = nn::internal::window_sums(pow(abs(ops::widened(n[0])), p), pooling_window(n));
  return cast(ops::pow_flat_at_zero(sums, 1 / p), n[0].dtype());
}

// The indices count in the shape that the windows imply. A larger `output_shape` adds zeros at the ends.
Variable max_unpool(const Node& n) {
  const WindowLayout window = window_of(n);
  const size_t axes = spatial_axes(n[0]).size();
  require(window.kernel.size() == axes, "kernel_shape does not fit the input's rank");
  const auto item = [](const Integers& list, size_t i, int64_t fallback) {
    return i < list.size() ? list[i] : fallback;
  };
  Sizes sizes = n[0].sizes();
  for (size_t i = 0; i < axes; ++i) {
    sizes[2 + i] = ((sizes[2 + i] - 1) * item(window.strides, i, 1)) + window.kernel[i] - item(window.padding, i, 0) -
                   item(window.padding, axes + i, 0);
  }
  const Variable empty = zeros(n.program, {ops::product(sizes)}, n[0].dtype());
  Variable result = reshape(at(empty, {ops::flattened(n[1])}).set(ops::flattened(n[0])), sizes);
  if (!n.given(2)) return result;
  std::vector<PadWidth> widths;
  for (const Size& size : n.sizes(2)) widths.push_back({0, size - result.size(widths.size())});
  return pad_or_crop(result, widths);
}

/// Each column is added into the image by a transposed convolution whose filters each hold a single 1.
Variable col2im(const Node& n) {
  const Sizes image = n.sizes(1);
  const Sizes block = n.sizes(2);
  const size_t axes = image.size();
  require(block.size() == axes, "image_shape and block_shape must have one length");
  const auto list = [&](const char* name, size_t count, int64_t fallback) {
    Integers numbers = n.has(name) ? n.integers(name) : Integers(count, fallback);
    require(numbers.size() == count, "a list of strides, dilations or pads does not fit the image's rank");
    return numbers;
  };
  const Integers strides = list("strides", axes, 1);
  const Integers dilations = list("dilations", axes, 1);
  const Integers pads = list("pads", 2 * axes, 0);
  const Size cells = ops::product(block);
  const Size channels = n[0].size(1) / cells;
  Sizes sizes = {n[0].size(0) * channels, cells};
  for (size_t i = 0; i < axes; ++i) {
    sizes.push_back(((image[i] + pads[i] + pads[axes + i] - ((block[i] - 1) * dilations[i]) - 1) / strides[i]) + 1);
  }
  const Variable filter = reshape(eye(n.program, cells, {.dtype = n[0].dtype()}), ops::joined({cells, 1}, block));
  const ir::Attributes attributes = {{"strides", strides}, {"dilations", dilations}, {"padding", pads}, {"groups", 1}};
  const Variable planes =
      ir::emit(n.program, ir::OpKind::kConvInputGradient, {reshape(n[0], sizes), filter}, attributes, image);
  return reshape(planes, ops::joined({n[0].size(0), channels}, image));
}

Variable resize_axes(const Node& n, const Integers& axes, const std::vector<AxisResize>& changes,
                     const Resampling& how) {
  Variable x = n[0];
  // The last axis is the slowest to gather along, so it goes first, while an image that grows is still small.
  for (size_t i = axes.size(); i-- > 0;) {
    const int axis = static_cast<int>(axes[i]);
    const AxisResize& change = changes[i];
    const auto resized = [&] { return nn::internal::resize_axis(x, axis, change, how); };
    const Variable same =
        change.scale.valid() ? change.scale == 1 : change.size.in(n.program) == to_operand(x.size(axis));
    if (change.start.valid() || n.facts.constant(same)) {
      x = resized();
    } else {
      x = either(same, [&] { return x; }, resized);
      Sizes sizes = x.sizes();
      sizes[axis] = change.size;
      x = reshape(x, sizes);
    }
  }
  return x;
}

std::vector<AxisResize> by_scales(const Node& n, const Integers& axes, const Variable& scales) {
  std::vector<AxisResize> changes;
  for (const Variable& scale : unstack(reshape(scales, {axes.size()}))) {
    changes.push_back({scaled_size(n.facts, n[0].size(axes[changes.size()]), scale), n.facts.folded(scale)});
  }
  return changes;
}

std::vector<AxisResize> by_sizes(const Node& n, const Integers& axes) {
  std::vector<AxisResize> changes;
  for (const Size& size : n.sizes(3)) changes.push_back({size});
  require(changes.size() == axes.size(), "it needs one size for each of its axes");
  const std::string policy = n.text("keep_aspect_ratio_policy", "stretch");
  if (policy == "stretch") return changes;
  const auto real = [&](const Size& size) { return cast(n.program, to_operand(size), DType::kFloat32); };
  Variables ratios;
  for (size_t i = 0; i < axes.size(); ++i) ratios.push_back(real(changes[i].size) / real(n[0].size(axes[i])));
  const Variable scale = n.facts.folded(policy == "not_larger" ? min(stack(ratios)) : max(stack(ratios)));
  for (size_t i = 0; i < axes.size(); ++i) {
    changes[i] = {n.facts.size(astype(real(n[0].size(axes[i])) * scale + 0.5, DType::kInt64)), scale};
  }
  return changes;
}

Filter filter_of(const Node& n) {
  const std::string mode = n.text("mode", "nearest");
  return mode == "nearest" ? Filter::kNearest : mode == "cubic" ? Filter::kCubic : Filter::kLinear;
}

Coordinates coordinates_of(const Node& n) {
  using enum Coordinates;
  const std::string rule = n.text("coordinate_transformation_mode", "half_pixel");
  if (rule == "half_pixel") return kHalfPixel;
  if (rule == "half_pixel_symmetric") return kHalfPixelSymmetric;
  if (rule == "pytorch_half_pixel") return kHalfPixelOrFirst;
  // ONNX's reference does not round a shrunken size here. PyTorch does.
  if (rule == "align_corners") return n.op.is_from_pytorch ? kAlignCorners : kAlignUnroundedCorners;
  if (rule == "asymmetric") return kAsymmetric;
  return rule == "tf_half_pixel_for_nn" ? kCentres : kCrop;
}

Rounding rounding_of(const Node& n) {
  const std::string rule = n.text("nearest_mode", "round_prefer_floor");
  if (rule == "floor") return Rounding::kDown;
  if (rule == "ceil") return Rounding::kUp;
  return rule == "round_prefer_ceil" ? Rounding::kHalfUp : Rounding::kHalfDown;
}

Variable upsample(const Node& n) {
  const Integers axes = axis_range(0, n[0].rank());
  const Variable scales = n.given(1) ? n[1] : asarray(n.program, Array::of(n.reals("scales")), DType::kFloat32);
  return resize_axes(n, axes, by_scales(n, axes, scales), {filter_of(n), Coordinates::kAsymmetric, Rounding::kDown});
}

Variable resize(const Node& n) {
  if (n.op.opset < 11) return upsample(n);
  const Resampling how{.filter = filter_of(n),
                       .coordinates = coordinates_of(n),
                       .rounding = rounding_of(n),
                       .cubic_coefficient = n.real("cubic_coeff_a", -0.75),
                       .excludes_outside = n.flag("exclude_outside"),
                       .antialias = n.flag("antialias"),
                       .extrapolation = n.real("extrapolation_value", 0)};
  const Integers axes = (n.has("axes") ? Axes(n.integers("axes")) : Axes()).resolve(n[0].rank());
  const bool has_sizes = n.given(3) && n[3].shape() != Shape{0};
  std::vector<AxisResize> changes = has_sizes ? by_sizes(n, axes) : by_scales(n, axes, n[2]);
  if (how.coordinates == Coordinates::kCrop) {
    const Variables region = unstack(reshape(n[1], {2 * axes.size()}));
    for (size_t i = 0; i < axes.size(); ++i) {
      changes[i].start = region[i];
      changes[i].end = region[axes.size() + i];
    }
  }
  return resize_axes(n, axes, changes, how);
}

Variable affine_grid(const Node& n) {
  const Variable& theta = n[0];
  const Sizes sizes = n.sizes(1);
  require(sizes.size() == 4 || sizes.size() == 5, "the size must have 4 or 5 elements");
  const Sizes spatial(sizes.begin() + 2, sizes.end());
  Variables coordinates = {ones(n.program, spatial, theta.dtype())};
  for (size_t axis = 0; axis < spatial.size(); ++axis) {
    const Variable steps = cast(arange(n.program, spatial[axis]), theta.dtype()) * 2;
    const Variable count = as_scalar(spatial[axis], theta);
    const Variable places = n.flag("align_corners") ? steps / maximum(count - 1, 1) : (steps + 1) / count;
    coordinates.insert(coordinates.begin(), broadcast_to(along(places - 1, axis, spatial.size()), spatial));
  }
  const Variable points = matmul(ops::merged(stack(coordinates, -1), 0, spatial.size()), matrix_transpose(theta));
  return reshape(points, ops::joined(ops::joined({theta.size(0)}, spatial), {spatial.size()}));
}

#define REFLUENT_WINDOW "auto_pad=NOTSET|SAME_UPPER|SAME_LOWER|VALID| dilations kernel_shape pads strides"

constexpr Rule<Node> kRules[] = {
    {"AffineGrid", "align_corners", affine_grid},
    {"AveragePool", REFLUENT_WINDOW " ceil_mode count_include_pad",
     [](const Node& n) { return nn::internal::window_means(n[0], pooling_window(n), n.flag("count_include_pad")); }},
    {"Col2Im", "dilations pads strides", col2im},
    {"Conv", REFLUENT_WINDOW " group",
     [](const Node& n) { return convolve(n[0], n[1], n.maybe(2), window_of(n), n.integer("group", 1)); }},
    {"ConvTranspose", REFLUENT_WINDOW " group output_padding output_shape", conv_transpose},
    {"GlobalAveragePool", "", [](const Node& n) { return mean(n[0], {spatial_axes(n[0]), true}); }},
    {"GlobalLpPool", "p",
     [](const Node& n) { return linalg::vector_norm(n[0], {spatial_axes(n[0]), true, n.real("p", 2)}); }},
    {"GlobalMaxPool", "", [](const Node& n) { return max(n[0], {spatial_axes(n[0]), true}); }},
    {"GridSample", "align_corners mode=nearest|linear|bilinear|cubic|bicubic padding_mode=zeros|border|reflection",
     [](const Node& n) {
       return grid_sample(n[0], n[1], n.text("mode", "linear"), n.text("padding_mode", "zeros"),
                          n.flag("align_corners"));
     }},
    {"LpPool", REFLUENT_WINDOW " ceil_mode p", lp_pool},
    {"MaxPool", REFLUENT_WINDOW " ceil_mode storage_order", max_pool},
    {"MaxUnpool", "kernel_shape pads strides", max_unpool},
    {"Resize",
     "antialias axes coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|"
     "asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy=stretch|not_larger|not_smaller mode=nearest|linear|cubic "
     "nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil",
     resize},
    {"Upsample", "mode=nearest|linear|bilinear scales", upsample},
};

#undef REFLUENT_WINDOW

}  // namespace

Table image_rules() { return kRules; }

}  // namespace refluent::importers::onnx
