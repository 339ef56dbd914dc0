#include <algorithm>

#include "kernels/cpu/products/product_kernels.h"
#include "kernels/cpu/windows/channel_kernels.h"
#include "kernels/cpu/windows/convolution.h"

namespace refluent::kernels::cpu {
namespace {

/// A slab is a few lines of the output, which stay in the cache while each tap visits them.
template <typename T>
class DepthwiseFilterGradient final : public Kernel {
 public:
  DepthwiseFilterGradient(const Convolution& c, Pool pool)
      : pool_(std::move(pool)),
        window_(c.window),
        channels_(c.groups),
        weights_(channels_ * window_.taps()),
        pitch_(round_up(weights_, kLineBytes)),
        slab_lines_(std::clamp<int64_t>(kSlabElements / channels_ / width().output, 1, height().output)),
        slabs_in_plane_(ceil_divide(height().output, slab_lines_)),
        slabs_(c.images() * window_.axes[0].output * slabs_in_plane_) {
    const double cycles = static_cast<double>(c.images() * window_.outputs()) * static_cast<double>(weights_) / 8;
    tasks_ = std::min({slabs_, pool_->tasks_for(cycles), int64_t{pool_->threads()}});
  }

  /// Each task's totals, and then each task's sums for its current run of pixels.
  size_t scratch_bytes() const { return tasks_ * pitch_ * (sizeof(double) + sizeof(T)); }

  void run(std::byte* const* pointers) override {
    auto* const totals = reinterpret_cast<double*>(pointers[3]);
    const int64_t run_slabs = ceil_divide(kRunPixels, slab_lines_ * width().output);
    pool_->run_parts(slabs_, tasks_, [&](int64_t begin, int64_t end, int64_t task) {
      T* const sums = reinterpret_cast<T*>(totals + (tasks_ * pitch_)) + (task * pitch_);
      std::fill_n(totals + (task * pitch_), weights_, 0);
      for (; begin < end; begin += run_slabs) {
        std::fill_n(sums, weights_, 0);
        for (int64_t slab = begin; slab < std::min(end, begin + run_slabs); ++slab) add_slab(pointers, slab, sums);
        add_run_(totals + (task * pitch_), sums, weights_);
      }
    });
    for (int64_t task = 1; task < tasks_; ++task) add_totals_(totals, totals + (task * pitch_), weights_);
    const int64_t taps = window_.taps();
    for (int64_t tap = 0; tap < taps; ++tap) {
      T* const out = reinterpret_cast<T*>(pointers[2]) + tap;
      for (int64_t i = 0; i < channels_; ++i) out[i * taps] = static_cast<T>(totals[(tap * channels_) + i]);
    }
  }

 private:
  static constexpr int64_t kSlabElements = 1 << 14;
  // So many terms add up in their own type, and such runs in float64.
  static constexpr int64_t kRunPixels = 512;

  const WindowGeometry::Axis& height() const { return window_.axes[1]; }
  const WindowGeometry::Axis& width() const { return window_.axes[2]; }

  void add_slab(std::byte* const* pointers, int64_t slab, T* sums) const {
    const auto& [depth, height, width] = window_.axes;
    const int64_t plane = slab / slabs_in_plane_;
    const int64_t top = slab % slabs_in_plane_ * slab_lines_;
    for (int64_t tap = 0; tap < window_.taps(); ++tap, sums += channels_) {
      const int64_t row = tap / width.extent % height.extent;
      const int64_t column = tap % width.extent;
      const int64_t z = depth.place(plane % depth.output, tap / width.extent / height.extent);
      const auto [left, right] = reach(width, column);
      const auto [highest, lowest] = reach(height, row);
      const int64_t first = std::max(top, highest);
      const int64_t end = std::min(top + slab_lines_, lowest);
      if (!depth.contains(z) || left >= right || first >= end) continue;
      const int64_t line = (((plane / depth.output * depth.input) + z) * height.input) + height.place(first, row);
      const int64_t x = (line * width.input) + width.place(left, column);
      const int64_t y = (((plane * height.output) + first) * width.output) + left;
      add_products_({.x = reinterpret_cast<const T*>(pointers[0]) + (x * channels_),
                     .y = reinterpret_cast<const T*>(pointers[1]) + (y * channels_),
                     .lines = end - first,
                     .count = right - left,
                     .channels = channels_,
                     .x_line = height.stride * width.input * channels_,
                     .x_step = width.stride * channels_,
                     .y_line = width.output * channels_},
                    sums);
    }
  }

  const Pool pool_;
  const WindowGeometry window_;
  const int64_t channels_, weights_, pitch_, slab_lines_, slabs_in_plane_, slabs_;
  int64_t tasks_ = 1;
  void (*add_products_)(const PixelPairs<T>&, T*) = channel_kernels<T>().add_products;
  void (*add_run_)(double*, const T*, int64_t) = product_kernels<T>(1).add_to_doubles;
  void (*add_totals_)(double*, const double*, int64_t) = product_kernels<double>(1).add;
};

}  // namespace

std::optional<Compiled> compile_depthwise_filter_gradient(Convolution& c, const Pool& pool) {
  constexpr int64_t kLeastChannels = 8;
  // A longer line would be too many terms for float32.
  constexpr int64_t kLongestLine = 1 << 14;
  if (c.kind != ir::OpKind::kConvFilterGradient || c.groups < kLeastChannels || c.group_inputs() != 1 ||
      c.group_outputs() != 1 || c.window.axes[2].output > kLongestLine) {
    return std::nullopt;
  }
  make_channels_last(c.x);
  make_channels_last(c.y);
  c.filter.strides = dense_strides(c.filter.shape);
  return ir::dispatch_float(c.x.dtype, [&]<typename T>(T) {
    auto kernel = std::make_unique<DepthwiseFilterGradient<T>>(c, pool);
    const size_t scratch_bytes = kernel->scratch_bytes();
    return Compiled{std::move(kernel), scratch_bytes};
  });
}

}  // namespace refluent::kernels::cpu
