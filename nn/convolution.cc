#include "nn/convolution.h"

#include <algorithm>

#include "nn/arguments.h"
#include "nn/building.h"
#include "nn/windows.h"
#include "ops/elementwise.h"
#include "ops/manipulation.h"
#include "ops/narrow_products.h"
#include "ops/support.h"

namespace refluent::nn {
namespace {

using internal::for_each_axis;
using internal::Images;
using internal::require;
using internal::WindowLayout;

void require_filter(const Variable& x, const Variable& weight, int axes, int64_t groups, std::string_view channels) {
  internal::require_rank("the weight", weight, axes + 2, axes + 2,
                         fmt::format("[{}, {}]", channels, internal::spatial_names(axes)));
  internal::require_weight("the weight", weight, x, weight.shape());
  require(groups >= 1, "groups is {}, but must be at least 1.", groups);
  require(weight.shape()[0] == kUnknown || weight.shape()[0] % groups == 0,
          "axis 0 of the weight {} does not divide into {} groups.", internal::type_name(weight), groups);
}

Variable add_bias(const Variable& result, const Variable& bias) {
  if (!bias.valid()) return result;
  internal::require_weight("the bias", bias, result, bias.shape());
  internal::require_shape("the bias", bias, {result.shape()[1]});
  return result + along(bias, 1, result.rank());
}

WindowLayout conv_layout(const Variable& weight, int axes, const ConvOptions& options) {
  const std::optional<std::string>& rule = options.padding.rule;
  const ir::Integers padding = rule ? ir::Integers(axes) : for_each_axis("padding", options.padding, axes, 0);
  WindowLayout window{.strides = for_each_axis("stride", options.stride, axes, 1),
                      .dilations = for_each_axis("dilation", options.dilation, axes, 1),
                      .padding = joined(padding, padding)};
  if (!rule || rule == "valid") return window;
  require(rule == "same", "padding is '{}', but must be numbers, 'same' or 'valid'.", *rule);
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t kernel = weight.shape()[2 + axis];
    require(window.strides[axis] == 1, "padding 'same' needs a stride of 1, not {}.", window.strides[axis]);
    require(kernel != kUnknown, "padding 'same' needs the kernel's size, but the weight is {}.",
            internal::type_name(weight));
    window.kernel.push_back(kernel);
  }
  window.same = internal::SamePadding::kOddLast;
  return window;
}

Variable conv(int axes, const Variable& input, const Variable& filter, const Variable& bias,
              const ConvOptions& options) {
  const Variable x = beside(input, filter);
  const Variable weight = beside(filter, x);
  const Images images(x, axes);
  require_filter(x, weight, axes, options.groups, "out, in / groups");
  const WindowLayout layout = conv_layout(weight, axes, options);
  return images.like_input(add_bias(internal::correlate(images.batch, weight, layout, options.groups), bias));
}

Variable conv_transpose(int axes, const Variable& given, const Variable& filter, const Variable& bias,
                        const ConvTransposeOptions& options) {
  const Variable x = beside(given, filter);
  const Variable weight = beside(filter, x);
  const Images images(x, axes);
  require_filter(x, weight, axes, options.groups, "in, out / groups");
  Shape expected = weight.shape();
  expected[0] = images.batch.shape()[1];
  internal::require_weight("the weight", weight, x, expected);
  const ir::Integers padding = for_each_axis("padding", options.padding, axes, 0);
  const ir::Integers extra = for_each_axis("output_padding", options.output_padding, axes, 0);
  const WindowLayout window{.strides = for_each_axis("stride", options.stride, axes, 1),
                            .dilations = for_each_axis("dilation", options.dilation, axes, 1),
                            .padding = joined(padding, padding)};

  Variable input = images.batch;
  Sizes sizes;
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t stride = window.strides[axis];
    require(extra[axis] < std::max(stride, window.dilations[axis]),
            "output_padding is {}, but must be less than the stride, {}, or the dilation, {}.", extra[axis], stride,
            window.dilations[axis]);
    const Size span = ((weight.size(2 + axis) - 1) * window.dilations[axis]) + 1;
    sizes.push_back(((input.size(2 + axis) - 1) * stride) + span + (extra[axis] - (2 * padding[axis])));
    input = internal::with_size_at_least(input, sizes.back(), 1,
                                         fmt::format("a padding of {} leaves nothing of the result.", padding[axis]));
    if (extra[axis] >= stride) {  // The result then has room for more windows than the input has places.
      std::vector<PadWidth> widths(input.rank());
      widths[2 + axis].after = extra[axis] / stride;
      input = pad(input, widths);
    }
  }
  ir::Attributes attributes = window.attributes();
  attributes.set("groups", options.groups);
  return images.like_input(
      add_bias(ir::emit_product(ir::OpKind::kConvInputGradient, input, weight, attributes, sizes), bias));
}

}  // namespace

Variable conv1d(const Input& x, const Variable& weight, const Variable& bias, const ConvOptions& options) {
  const ir::Site site("conv1d", x.location);
  return conv(1, x, weight, bias, options);
}

Variable conv2d(const Input& x, const Variable& weight, const Variable& bias, const ConvOptions& options) {
  const ir::Site site("conv2d", x.location);
  return conv(2, x, weight, bias, options);
}

Variable conv3d(const Input& x, const Variable& weight, const Variable& bias, const ConvOptions& options) {
  const ir::Site site("conv3d", x.location);
  return conv(3, x, weight, bias, options);
}

Variable conv_transpose1d(const Input& x, const Variable& weight, const Variable& bias,
                          const ConvTransposeOptions& options) {
  const ir::Site site("conv_transpose1d", x.location);
  return conv_transpose(1, x, weight, bias, options);
}

Variable conv_transpose2d(const Input& x, const Variable& weight, const Variable& bias,
                          const ConvTransposeOptions& options) {
  const ir::Site site("conv_transpose2d", x.location);
  return conv_transpose(2, x, weight, bias, options);
}

Variable conv_transpose3d(const Input& x, const Variable& weight, const Variable& bias,
                          const ConvTransposeOptions& options) {
  const ir::Site site("conv_transpose3d", x.location);
  return conv_transpose(3, x, weight, bias, options);
}

}  // namespace refluent::nn
