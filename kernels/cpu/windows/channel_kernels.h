// Pooling on images whose channels are innermost, as convolutions leave them.
#pragma once

#include <span>

#include "kernels/cpu/compile.h"

namespace refluent::kernels::cpu {

inline bool runs_across_channels(const Layout& images) {
  constexpr int64_t kLeastChannels = 8;
  return images.shape.size() >= 3 && images.shape[1] >= kLeastChannels && images.strides[1] == 1;
}

/// Gives for each channel the one of `places` where it is greatest, as kWindowArgMax does.
template <typename T>
using ChannelSearch = void (*)(const T* image, int64_t channels, std::span<const int64_t> places, int64_t* results);

template <typename T>
ChannelSearch<T> channel_search();

/// A kGather or a kScatterAdd of floats, with places of its own in each channel. Nothing for any other.
std::optional<Compiled> compile_picks_across_channels(const Request& request, const Pool& pool);

}  // namespace refluent::kernels::cpu
