#include <algorithm>

#include "kernels/cpu/products/product.h"
#include "kernels/cpu/windows/convolution.h"

namespace refluent::kernels::cpu {
namespace {

/// Windows in a line that each add one tap to the image.
struct Run {
  int64_t from, to, count;
};

/// `from` counts in [windows, channels, taps], for the first channel.
std::vector<Run> list_runs(const WindowGeometry& window, int64_t columns) {
  const auto& [depth, height, width] = window.axes;
  std::vector<Run> runs;
  for (int64_t line = 0; line < depth.output * height.output; ++line) {
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      const int64_t z = depth.place(line / height.output, tap / width.extent / height.extent);
      const int64_t y = height.place(line % height.output, tap / width.extent % height.extent);
      const auto [first, end] = reach(width, tap % width.extent);
      if (!depth.contains(z) || !height.contains(y) || first >= end) continue;
      runs.push_back({(((line * width.output) + first) * columns) + tap,
                      (((z * height.input) + y) * width.input) + width.place(first, tap % width.extent), end - first});
    }
  }
  return runs;
}

template <typename T>
Compiled compile_as(const Convolution& c, const Pool& pool) {
  const int64_t channels = c.group_inputs();
  const int64_t taps = c.window.taps();
  const int64_t plane = c.window.inputs();
  const int64_t columns = channels * taps;
  const int64_t step = c.window.axes[2].stride;

  // Each image's terms are added up by the thread that made them, while they are in its cache.
  Compiled product = compile_product({.dtype = c.x.dtype,
                                      .a_rows = spatial_offsets(c.y),
                                      .c_rows = {c.window.outputs(), columns},
                                      .a_depth = {c.group_outputs(), c.y.strides[1]},
                                      .b_depth = {c.group_outputs(), columns},
                                      .columns = columns},
                                     std::make_shared<ThreadPool>(1));
  const int64_t terms = c.window.outputs() * columns;
  const int64_t terms_bytes = round_up(terms * static_cast<int64_t>(sizeof(T)), kLineBytes);
  const int64_t thread_bytes = terms_bytes + round_up(static_cast<int64_t>(product.scratch_bytes), kLineBytes);
  const int64_t images = c.images();
  const double cycles = static_cast<double>(images * terms) * (2 + (static_cast<double>(c.group_outputs()) / 16));
  const int64_t tasks = std::min(images, pool->tasks_for(cycles));
  auto run = [=, runs = list_runs(c.window, columns), multiply = std::move(product.kernel),
              y_stride = c.y.strides[0]](std::byte* const* pointers) {
    pool->run(tasks, [&](int64_t task, int thread) {
      std::byte* const own = pointers[3] + (thread * thread_bytes);
      for (int64_t image = part_start(images, tasks, task); image < part_start(images, tasks, task + 1); ++image) {
        const std::array<std::byte*, 4> arguments = {pointers[0] + (image * y_stride * static_cast<int64_t>(sizeof(T))),
                                                     pointers[1], own, own + terms_bytes};
        multiply->run(arguments.data());
        T* const x = reinterpret_cast<T*>(pointers[2]) + (image * channels * plane);
        std::fill_n(x, channels * plane, T{0});
        for (const Run& run : runs) {
          for (int64_t channel = 0; channel < channels; ++channel) {
            const T* const from = reinterpret_cast<const T*>(own) + run.from + (channel * taps);
            T* const to = x + (channel * plane) + run.to;
            for (int64_t i = 0; i < run.count; ++i) to[i * step] += from[i * columns];
          }
        }
      }
    });
  };
  return {make_kernel(std::move(run)), static_cast<size_t>(pool->threads_for(tasks) * thread_bytes)};
}

}  // namespace

Compiled compile_scattered_windows(Convolution& convolution, const Pool& pool) {
  convolution.x.strides = dense_strides(convolution.x.shape);
  convolution.filter.strides = dense_strides(convolution.filter.shape);
  return ir::dispatch_float(convolution.x.dtype, [&]<typename T>(T) { return compile_as<T>(convolution, pool); });
}

}  // namespace refluent::kernels::cpu
