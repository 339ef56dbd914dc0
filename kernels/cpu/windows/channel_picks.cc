// What max pooling reads from its places, and what its gradient adds to them.
#include <algorithm>

#include "kernels/cpu/windows/channel_kernels.h"
#include "kernels/cpu/windows/convolution.h"
#include "kernels/reference/reference.h"

namespace refluent::kernels::cpu {
namespace {

/// Images as [images, size, channels], and their picks and indices as [images, picks, channels].
struct Picks {
  int64_t place(int64_t index) const { return index >= 0 && index < size ? index : reference::wrap_index(index, size); }

  int64_t images, channels, size, picks;
};

template <typename T>
Compiled gather(const Picks& all, const Pool& pool) {
  const int64_t rows = all.images * all.picks;
  const int64_t tasks = std::min(rows, pool->tasks_for(2 * static_cast<double>(rows * all.channels)));
  return {make_kernel([=](std::byte* const* pointers) {
    pool->run_parts(rows, tasks, [&](int64_t begin, int64_t end, int64_t /*task*/) {
      const Picks own = all;
      for (int64_t row = begin; row < end; ++row) {
        const T* const image = reinterpret_cast<const T*>(pointers[0]) + (row / own.picks * own.size * own.channels);
        const int64_t* const indices = reinterpret_cast<const int64_t*>(pointers[1]) + (row * own.channels);
        T* const picked = reinterpret_cast<T*>(pointers[2]) + (row * own.channels);
        for (int64_t i = 0; i < own.channels; ++i) picked[i] = image[(own.place(indices[i]) * own.channels) + i];
      }
    });
  })};
}

// A few channels at a time, so that their totals in float64 stay in the cache.
template <typename T>
Compiled scatter(const Picks& all, const Pool& pool) {
  constexpr int64_t kWidth = 16;
  const int64_t bands = ceil_divide(all.channels, kWidth);
  const int64_t count = all.images * bands;
  const int64_t tasks = std::min(count, pool->tasks_for(static_cast<double>(count * kWidth * (all.size + all.picks))));
  const auto add_band = [=](std::byte* const* pointers, int64_t image, int64_t first, double* totals) {
    const Picks own = all;
    const int64_t width = std::min(kWidth, own.channels - first);
    const auto* const updates = reinterpret_cast<const T*>(pointers[0]);
    const auto* const indices = reinterpret_cast<const int64_t*>(pointers[1]);
    std::fill_n(totals, own.size * kWidth, 0);
    for (int64_t row = image * own.picks; row < (image + 1) * own.picks; ++row) {
      const int64_t start = (row * own.channels) + first;
      for (int64_t i = 0; i < width; ++i) totals[(own.place(indices[start + i]) * kWidth) + i] += updates[start + i];
    }
    T* out = reinterpret_cast<T*>(pointers[2]) + (image * own.size * own.channels) + first;
    for (int64_t place = 0; place < own.size; ++place, out += own.channels, totals += kWidth) {
      // The compiler makes vectors of a fixed count.
      width == kWidth ? std::copy_n(totals, kWidth, out) : std::copy_n(totals, width, out);
    }
  };
  return {make_kernel([=](std::byte* const* pointers) {
            pool->run(tasks, [&](int64_t task, int thread) {
              double* const totals = reinterpret_cast<double*>(pointers[3]) + (thread * all.size * kWidth);
              for (int64_t i = part_start(count, tasks, task); i < part_start(count, tasks, task + 1); ++i)
                add_band(pointers, i / bands, i % bands * kWidth, totals);
            });
          }),
          pool->threads_for(tasks) * all.size * kWidth * sizeof(double)};
}

}  // namespace

std::optional<Compiled> compile_picks_across_channels(const Request& request, const Pool& pool) {
  const bool gathers = request.kind == ir::OpKind::kGather;
  std::array<Layout, 3> layouts = {request.inputs[0], request.inputs[1], request.output()};
  const Layout& images = layouts[gathers ? 0 : 2];
  const bool suits = request.attributes.integer("batch") == 2 && images.shape.size() == 3 &&
                     runs_across_channels(layouts[1]) && is_float(images.dtype) && !is_narrow(images.dtype);
  if (!suits) return std::nullopt;
  const Picks picks{images.shape[0], images.shape[1], images.shape[2],
                    element_count(layouts[1].shape) / images.shape[0] / images.shape[1]};
  Compiled compiled = ir::dispatch_float(
      images.dtype, [&]<typename T>(T) { return gathers ? gather<T>(picks, pool) : scatter<T>(picks, pool); });
  std::ranges::for_each(layouts, make_channels_last);
  compiled.input_strides = {layouts[0].strides, layouts[1].strides};
  compiled.output_strides = {layouts[2].strides};
  return compiled;
}

}  // namespace refluent::kernels::cpu
