// Convolution, pooling and resampling.
#include <array>

#include "python/nn_arguments.h"

namespace refluent::python {

template <>
struct Converter<nn::Padding> {
  static nn::Padding from(const Argument& argument) {
    if (nb::isinstance<nb::str>(argument.value)) return Converter<std::string>::from(argument);
    return Converter<std::vector<int64_t>>::from(argument);
  }
  static std::string annotation() { return "int | collections.abc.Sequence[int] | typing.Literal['same', 'valid']"; }
};

namespace {

using Integers = nn::PerAxis<int64_t>;
/// None keeps an axis as it is.
using OutputSize = std::vector<std::optional<Size>>;

/// The name and the function for each number of spatial axes.
template <typename Function>
auto each_rank(const std::string& stem, Function one, Function two, Function three) {
  return std::array{std::pair(stem + "1d", one), std::pair(stem + "2d", two), std::pair(stem + "3d", three)};
}

Sizes sizes_of(const OutputSize& output_size) {
  Sizes sizes;
  for (const std::optional<Size>& size : output_size) sizes.push_back(size.value_or(kUnknown));
  return sizes;
}

nb::object as_result(const nn::Maxima& maxima, bool with_indices) {
  return with_indices ? nb::cast(std::pair(maxima.values, maxima.indices)) : nb::cast(maxima.values);
}

void bind_convolutions(nb::module_& module) {
  for (const auto& [name, conv] : each_rank("conv", nn::conv1d, nn::conv2d, nn::conv3d)) {
    define_op(module, name.c_str(), "input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1",
              "Cross-correlates input[batch, in, spatial...] with weight[out, in / groups, spatial...].",
              [conv](const Variable& x, const Variable& weight, const Maybe& bias, const Integers& stride,
                     const nn::Padding& padding, const Integers& dilation,
                     int64_t groups) { return conv(x, weight, bias, {stride, padding, dilation, groups}); });
  }
  for (const auto& [name, conv] :
       each_rank("conv_transpose", nn::conv_transpose1d, nn::conv_transpose2d, nn::conv_transpose3d)) {
    define_op(
        module, name.c_str(), "input, weight, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1",
        "The transpose of a convolution with weight[in, out / groups, spatial...].",
        [conv](const Variable& x, const Variable& weight, const Maybe& bias, const Integers& stride,
               const Integers& padding, const Integers& output_padding, int64_t groups, const Integers& dilation) {
          return conv(x, weight, bias, {stride, padding, output_padding, groups, dilation});
        });
  }
}

void bind_pooling(nb::module_& module) {
  for (const auto& [name, pool] :
       each_rank("max_pool", nn::max_pool1d_with_indices, nn::max_pool2d_with_indices, nn::max_pool3d_with_indices)) {
    define_op(module, name.c_str(),
              "input, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False",
              "The maximum of each window, or with return_indices also its row-major place among the spatial axes.",
              [pool](const Variable& x, const Integers& kernel, const std::optional<Integers>& stride,
                     const Integers& padding, const Integers& dilation, bool ceil_mode, bool indices) {
                return as_result(pool(x, kernel, {stride.value_or(Integers()), padding, dilation, ceil_mode}), indices);
              });
  }
  for (const auto& [name, pool] : each_rank("avg_pool", nn::avg_pool1d, nn::avg_pool2d, nn::avg_pool3d)) {
    define_op(module, name.c_str(),
              "input, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, "
              "divisor_override=None",
              "The mean of each window.",
              [pool](const Variable& x, const Integers& kernel, const std::optional<Integers>& stride,
                     const Integers& padding, bool ceil_mode, bool include_pad, std::optional<int64_t> divisor) {
                return pool(x, kernel, {stride.value_or(Integers()), padding, ceil_mode, include_pad, divisor});
              });
  }
  for (const auto& [name, pool] :
       each_rank("adaptive_avg_pool", nn::adaptive_avg_pool1d, nn::adaptive_avg_pool2d, nn::adaptive_avg_pool3d)) {
    define_op(module, name.c_str(), "input, output_size", "The means of windows that give this size from any other.",
              [pool](const Variable& x, const OutputSize& size) { return pool(x, sizes_of(size)); });
  }
  for (const auto& [name, pool] :
       each_rank("adaptive_max_pool", nn::adaptive_max_pool1d_with_indices, nn::adaptive_max_pool2d_with_indices,
                 nn::adaptive_max_pool3d_with_indices)) {
    define_op(module, name.c_str(), "input, output_size, return_indices=False",
              "The maxima of windows that give this size from any other, or with return_indices also their places.",
              [pool](const Variable& x, const OutputSize& size, bool indices) {
                return as_result(pool(x, sizes_of(size)), indices);
              });
  }
}

nn::Interpolation interpolation_of(const Argument& mode) {
  using enum nn::Interpolation;
  constexpr std::array kModes = {kNearest, kNearestExact, kLinear, kLinear, kLinear, kArea, kCubic};
  return kModes.at(choose(mode, {"nearest", "nearest-exact", "linear", "bilinear", "trilinear", "area", "bicubic"}));
}

void bind_resampling(nb::module_& module) {
  define_op(
      module, "interpolate",
      "input, size=None, scale_factor=None, mode: str='nearest', align_corners=None, recompute_scale_factor=None, "
      "antialias=False",
      "Resizes the spatial axes of input[batch, channels, spatial...]. The mode is 'nearest', 'nearest-exact', "
      "'linear', 'bilinear', 'trilinear', 'bicubic' or 'area'.",
      [](const Variable& x, const std::optional<Sizes>& size, const std::optional<std::vector<double>>& factor,
         const Argument& mode, std::optional<bool> align_corners, std::optional<bool> recompute, bool antialias) {
        return nn::interpolate(x, {size.value_or(Sizes()), factor.value_or(std::vector<double>()),
                                   interpolation_of(mode), align_corners == true, recompute == true, antialias});
      });
  define_op(module, "grid_sample",
            "input, grid, mode: typing.Literal['bilinear', 'nearest', 'bicubic']='bilinear', "
            "padding_mode: typing.Literal['zeros', 'border', 'reflection']='zeros', align_corners=None",
            "Samples input[batch, channels, spatial...] at grid[batch, places..., axes], whose coordinates run from -1 "
            "to 1 and start with the last axis.",
            [](const Variable& x, const Variable& grid, const Argument& mode, const Argument& padding,
               std::optional<bool> align_corners) {
              using enum nn::Interpolation;
              constexpr std::array kModes = {kLinear, kNearest, kCubic};
              return nn::grid_sample(x, grid,
                                     {kModes.at(choose(mode, {"bilinear", "nearest", "bicubic"})),
                                      static_cast<nn::GridPadding>(choose(padding, {"zeros", "border", "reflection"})),
                                      align_corners == true});
            });
  define_op(module, "pixel_shuffle", "input, upscale_factor",
            "Rearranges [..., channels * r * r, height, width] into [..., channels, height * r, width * r].",
            [](const Variable& x, int64_t factor) { return nn::pixel_shuffle(x, factor); });
  define_op(module, "pixel_unshuffle", "input, downscale_factor", "Undoes pixel_shuffle.",
            [](const Variable& x, int64_t factor) { return nn::pixel_unshuffle(x, factor); });
}

}  // namespace

void bind_image_layers(nb::module_& module) {
  bind_convolutions(module);
  bind_pooling(module);
  bind_resampling(module);
}

}  // namespace refluent::python
