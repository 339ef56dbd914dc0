#pragma once

#include "kernels/cpu/compile.h"
#include "kernels/cpu/offsets.h"
#include "kernels/window.h"

namespace refluent::kernels::cpu {

/// Any of the three convolutions, in the terms of y = conv(x, filter): each of those stands for its gradient too.
struct Convolution {
  explicit Convolution(const Request& request);

  /// The layouts, in the order of the request's inputs and then its output.
  std::array<Layout*, 3> arguments();

  int64_t images() const { return x.shape[0]; }
  int64_t group_inputs() const { return filter.shape[1]; }
  int64_t group_outputs() const { return filter.shape[0] / groups; }

  ir::OpKind kind;
  Layout x, filter, y;
  WindowGeometry window;
  int64_t groups;
  bool filter_is_invariant;
};

/// Gives [batch, channels, spatial...] dense strides with the channels innermost.
void make_channels_last(Layout& layout);

/// Where the pixels of one image lie.
Offsets spatial_offsets(const Layout& layout);

/// The windows along one axis that put one tap inside the image: the first, and the end.
std::pair<int64_t, int64_t> reach(const WindowGeometry::Axis& axis, int64_t tap);

// Each of these changes the layouts of its convolution to those that the kernel takes, if it gives one.

/// Products that read the windows in place. Gives nothing if the padded images would be out of all proportion.
std::optional<Compiled> compile_windowed_products(Convolution& convolution, const Pool& pool);

/// With fewer multiplications. Gives nothing but for 3 x 3 filters that step by 1, or 4 x 4 ones by 2, on enough
/// channels and pixels, and a target that has vectors.
std::optional<Compiled> compile_winograd(Convolution& convolution, const Pool& pool, const native::Target& target);

/// Products with a copy of the windows. Gives nothing but for one group, and a filter that outweighs that copy.
std::optional<Compiled> compile_unfolded_windows(Convolution& convolution, const Pool& pool);

/// An input gradient, as one product for all the taps of each window, whose results are then added into place.
/// It suits images with too few channels to fill a vector. There must be one group.
Compiled compile_scattered_windows(Convolution& convolution, const Pool& pool);

/// A filter's gradient, with vectors across the channels. Gives nothing unless each of many channels is a group.
std::optional<Compiled> compile_depthwise_filter_gradient(Convolution& convolution, const Pool& pool);

/// Float32 only. Gives nothing unless oneDNN has fast code for it.
std::optional<Compiled> compile_onednn_convolution(Convolution& convolution, const Pool& pool);

}  // namespace refluent::kernels::cpu
