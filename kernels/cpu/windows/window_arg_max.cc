#include <algorithm>
#include <cmath>

#include "kernels/cpu/compile.h"
#include "kernels/cpu/windows/channel_kernels.h"
#include "kernels/cpu/windows/convolution.h"

namespace refluent::kernels::cpu {
namespace {

// Past this many taps in all, their table would outweigh the images.
constexpr int64_t kMostTaps = int64_t{1} << 24;

/// The places that each window covers, which are the same in every plane.
struct Windows {
  std::vector<int64_t> starts = {0};  // In `places`, by window.
  std::vector<int64_t> places;
};

template <typename T>
std::unique_ptr<Kernel> search(Windows windows, int64_t planes, int64_t plane_size, const Pool& pool) {
  const int64_t tasks =
      std::min(planes, pool->tasks_for(4.0 * static_cast<double>(planes * std::ssize(windows.places))));
  return make_kernel([=, windows = std::move(windows)](std::byte* const* pointers) {
    pool->run(tasks, [&](int64_t task, int /*thread*/) {
      const int64_t count = std::ssize(windows.starts) - 1;
      const int64_t* const places = windows.places.data();
      for (int64_t plane = part_start(planes, tasks, task); plane < part_start(planes, tasks, task + 1); ++plane) {
        const T* const values = reinterpret_cast<const T*>(pointers[0]) + (plane * plane_size);
        int64_t* const results = reinterpret_cast<int64_t*>(pointers[1]) + (plane * count);
        for (int64_t window = 0; window < count; ++window) {
          int64_t best = places[windows.starts[window]];
          T most = values[best];
          for (int64_t i = windows.starts[window] + 1; i < windows.starts[window + 1] && !std::isnan(most); ++i) {
            const T value = values[places[i]];
            // Arithmetic, since a branch on data would be mispredicted half of the time. NaN takes over too.
            best += (places[i] - best) * static_cast<int64_t>(!(value <= most));
            most = most > value ? most : value;
          }
          results[window] = best;
        }
      }
    });
  });
}

/// For dense images whose channels are innermost.
template <typename T>
std::unique_ptr<Kernel> search_across_channels(Windows windows, const Layout& x, const Pool& pool) {
  const int64_t count = std::ssize(windows.starts) - 1;
  const int64_t all = x.shape[0] * count;
  const int64_t channels = x.shape[1];
  const double cycles = 0.3 * static_cast<double>(x.shape[0] * channels * std::ssize(windows.places));
  const int64_t tasks = std::min(all, pool->tasks_for(cycles));
  const auto find = channel_kernels<T>().search;
  return make_kernel([=, windows = std::move(windows), image = x.strides[0]](std::byte* const* pointers) {
    pool->run_parts(all, tasks, [&](int64_t begin, int64_t end, int64_t /*task*/) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t* const start = &windows.starts[i % count];
        find(reinterpret_cast<const T*>(pointers[0]) + (i / count * image), channels,
             std::span(windows.places).subspan(start[0], start[1] - start[0]),
             reinterpret_cast<int64_t*>(pointers[1]) + (i * channels));
      }
    });
  });
}

}  // namespace

std::optional<Compiled> compile_window_arg_max(const Request& request, const Pool& pool) {
  const Layout& input = request.inputs[0];
  const WindowGeometry window(request.attributes, input.shape, request.attributes.integers("extent"),
                              request.output().shape);
  if (window.taps() > kMostTaps / window.outputs()) return std::nullopt;
  Windows windows;
  for (int64_t i = 0; i < window.outputs(); ++i) {
    window.for_each_tap(i, [&](int64_t /*tap*/, int64_t place) { windows.places.push_back(place); });
    if (std::ssize(windows.places) == windows.starts.back()) return std::nullopt;
    windows.starts.push_back(std::ssize(windows.places));
  }
  if (runs_across_channels(input) && window.inputs() <= std::numeric_limits<int32_t>::max()) {
    Layout x = input;
    Layout places = request.output();
    make_channels_last(x);
    make_channels_last(places);
    const auto compile = ir::dispatch_float(x.dtype, []<typename T>(T) { return &search_across_channels<T>; });
    return Compiled{compile(std::move(windows), x, pool), 0, {x.strides}, {places.strides}};
  }
  const auto compile = ir::dispatch_float(input.dtype, []<typename T>(T) { return &search<T>; });
  return on_dense_arrays(
      request, compile(std::move(windows), element_count(input.shape) / window.inputs(), window.inputs(), pool));
}

}  // namespace refluent::kernels::cpu
