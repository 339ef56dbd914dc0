// Pooling and depthwise convolution, on images whose channels are innermost, as convolutions leave them.
#pragma once

#include <span>

#include "kernels/cpu/compile.h"

namespace refluent::kernels::cpu {

inline bool runs_across_channels(const Layout& images) {
  constexpr int64_t kLeastChannels = 8;
  return images.shape.size() >= 3 && images.shape[1] >= kLeastChannels && images.strides[1] == 1;
}

/// Lines of pixels in two images, to be multiplied pixel by pixel.
template <typename T>
struct PixelPairs {
  const T *x, *y;
  int64_t lines, count, channels;
  int64_t x_line, x_step, y_line;  // The step in `y` is the channels.
};

template <typename T>
struct ChannelKernels {
  /// Gives for each channel the one of `places` where it is greatest, as kWindowArgMax does.
  void (*search)(const T* image, int64_t channels, std::span<const int64_t> places, int64_t* results);
  /// Adds the products to each channel's sum.
  void (*add_products)(const PixelPairs<T>& pairs, T* sums);
};

template <typename T>
ChannelKernels<T> channel_kernels();

/// A kGather or a kScatterAdd of floats, with places of its own in each channel. Nothing for any other.
std::optional<Compiled> compile_picks_across_channels(const Request& request, const Pool& pool);

}  // namespace refluent::kernels::cpu
