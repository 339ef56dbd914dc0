// Convolutions as matrix products whose rows are windows. The windows are read where they lie, through offsets, so
// the only copy is of an image that needs padding.
#include <numeric>

#include "kernels/cpu/products/product.h"
#include "kernels/cpu/sequence.h"
#include "kernels/cpu/windows/convolution.h"

namespace refluent::kernels::cpu {
namespace {

using Axes = std::vector<Offsets::Axis>;
using Triple = std::array<int64_t, 3>;

// Padding may multiply an image's size by this much, or bring it to that many elements.
constexpr double kMostGrowth = 64;
constexpr double kSmallImage = 1 << 20;
constexpr int64_t kMostPhases = 4096;
constexpr int64_t kLongRow = 64;

/// An array as [outer, channels, depth, height, width].
struct View {
  View(const Layout& given, Sequence::Address start) : layout(given), address(start) {
    layout.shape.insert(layout.shape.begin() + 2, 5 - given.shape.size(), 1);
    layout.strides.insert(layout.strides.begin() + 2, 5 - given.shape.size(), 0);
  }

  /// Keeps `count` places along a spatial axis, `step` apart.
  void slice(size_t axis, int64_t first, int64_t count, int64_t step = 1) {
    address = address + (first * stride(axis) * static_cast<int64_t>(size_of(layout.dtype)));
    layout.shape[2 + axis] = count;
    layout.strides[2 + axis] *= step;
  }

  int64_t size(size_t axis) const { return layout.shape[2 + axis]; }
  int64_t stride(size_t axis) const { return layout.strides[2 + axis]; }
  int64_t channel_stride() const { return layout.strides[1]; }
  Axes spatial() const { return {{size(0), stride(0)}, {size(1), stride(1)}, {size(2), stride(2)}}; }

  /// Every pixel of every image.
  Offsets pixels() const {
    Axes axes = spatial();
    axes.insert(axes.begin(), {layout.shape[0], layout.strides[0]});
    return Offsets(axes);
  }

  Layout layout;
  Sequence::Address address;
};

/// Which taps reach the inputs `first`, `first + stride` and so on along one axis, and from which outputs.
struct Phase {
  Phase(const WindowGeometry::Axis& axis, int64_t start)
      : first(start), count(ceil_divide(axis.input - start, axis.stride)) {
    tap_step = axis.stride / std::gcd(axis.stride, axis.dilation);
    while (tap < axis.extent && (first - axis.place(0, tap)) % axis.stride != 0) ++tap;
    taps = ceil_divide(axis.extent - tap, tap_step);
    output = (first - axis.place(0, tap)) / axis.stride;
    output_step = -axis.dilation / std::gcd(axis.stride, axis.dilation);
  }

  int64_t first, count;
  int64_t tap = 0, taps, tap_step;
  int64_t output, output_step;  // For the first input: the output that its first tap comes from, and each further one.
};

bool has_contiguous_channels(const Layout& layout) { return layout.shape[1] == 1 || layout.strides[1] == 1; }

class Builder {
 public:
  Builder(Convolution& convolution, const Pool& pool) : convolution_(convolution), pool_(pool) {}

  std::optional<Compiled> build() && {
    const bool is_built =
        convolution_.kind == ir::OpKind::kConvInputGradient ? add_input_gradient() : add_windows_of_x();
    if (!is_built) return std::nullopt;
    return std::move(sequence_).finish();
  }

 private:
  void clear(const View& view) {
    if (element_count(view.layout.shape) == 0) return;
    const Region region{.shape = view.layout.shape,
                        .instructions = {{.dtype = view.layout.dtype, .constant = Array::zeros(view.layout.dtype, {})}},
                        .outputs = {{.layout = view.layout}}};
    sequence_.append(compile_region(region, pool_), {view.address});
  }

  /// Makes `view` one that may be read so far beyond its ends, where it is zero.
  bool pad(View& view, const Triple& before, const Triple& after) {
    if (before == Triple{} && after == Triple{}) return true;
    Layout layout = view.layout;
    double growth = 1;
    for (size_t axis = 0; axis < 3; ++axis) {
      layout.shape[2 + axis] += before[axis] + after[axis];
      growth *= static_cast<double>(layout.shape[2 + axis]) / static_cast<double>(view.size(axis));
    }
    if (growth > kMostGrowth && growth * static_cast<double>(element_count(view.layout.shape)) > kSmallImage)
      return false;
    // Pixels a large power of two apart would fall on a few sets of the cache, and evict each other.
    const auto width = static_cast<int64_t>(size_of(layout.dtype));
    if (layout.shape[1] * width % (4 * kLineBytes) == 0) layout.shape[1] += kLineBytes / width;
    make_channels_last(layout);
    View inside(layout, sequence_.allocate(element_count(layout.shape) * width));
    inside.layout.shape[1] = view.layout.shape[1];
    for (size_t axis = 0; axis < 3; ++axis) {
      for (const auto& [first, count] :
           {std::pair{int64_t{0}, before[axis]}, {before[axis] + view.size(axis), after[axis]}}) {
        View border = inside;
        border.slice(axis, first, count);
        clear(border);
      }
      inside.slice(axis, before[axis], view.size(axis));
    }
    const Region copy{.shape = view.layout.shape, .inputs = {view.layout}, .outputs = {{.layout = inside.layout}}};
    sequence_.append(compile_region(copy, pool_), {view.address, inside.address});
    view = inside;
    return true;
  }

  /// The taps and channels of one window, in the order in which `image` holds them.
  static Offsets terms(const View& image, Axes taps, Offsets::Axis channels) {
    taps.insert(has_contiguous_channels(image.layout) ? taps.end() : taps.begin(), channels);
    return Offsets(taps);
  }

  Offsets groups(int64_t stride) const { return {convolution_.groups, stride}; }

  /// The convolution itself, or its filter gradient: the same windows of x, as the rows or as the depth.
  bool add_windows_of_x() {
    Convolution& c = convolution_;
    const bool is_forward = c.kind == ir::OpKind::kConv;
    View x(c.x, Sequence::kFirst);
    const auto& [depth, height, width] = c.window.axes;
    if (!pad(x, {depth.before, height.before, width.before}, {depth.after, height.after, width.after})) return false;
    View windows = x;
    View taps = x;
    for (size_t i = 0; i < 3; ++i) {
      const WindowGeometry::Axis& axis = c.window.axes[i];
      windows.slice(i, -axis.before, axis.output, axis.stride);
      taps.slice(i, 0, axis.extent, axis.dilation);
    }
    if (!has_contiguous_channels(c.y)) make_channels_last(c.y);
    if (!is_forward && c.window.taps() == 1 && x.channel_stride() == 1 && c.group_inputs() >= kLongRow) {
      add_pointwise_filter_gradient(windows);
      return true;
    }
    if (!is_forward && c.filter.shape[0] > 1 && c.filter.strides[0] != 1) {
      // The transpose of the filter as a matrix, which is quick to turn back.
      c.filter.strides = dense_strides(c.filter.shape);
      c.filter.strides[0] = 0;
      for (int64_t& stride : c.filter.strides) stride *= c.filter.shape[0];
      c.filter.strides[0] = 1;
    }
    const View y(c.y, {});
    const View filter(c.filter, {});
    Product product{.dtype = c.x.dtype,
                    .a_batch = groups(c.group_inputs() * x.channel_stride()),
                    .b_batch = groups(c.group_outputs() * c.filter.strides[0]),
                    .c_batch = groups(c.group_outputs()),
                    .a_rows = windows.pixels(),
                    .c_rows = y.pixels(),
                    .a_depth = terms(x, taps.spatial(), {c.group_inputs(), x.channel_stride()}),
                    .b_depth = terms(x, filter.spatial(), {c.group_inputs(), filter.channel_stride()}),
                    .columns = c.group_outputs(),
                    .b_column_stride = is_forward ? c.filter.strides[0] : 1,
                    .b_is_invariant = c.filter_is_invariant};
    if (!is_forward) {
      std::swap(product.a_rows, product.a_depth);
      std::swap(product.c_rows, product.b_depth);
      std::swap(product.c_batch, product.b_batch);
    }
    sequence_.append(compile_product(std::move(product), pool_),
                     {windows.address, Sequence::kSecond, Sequence::kOutput});
    return true;
  }

  /// With one tap, the pixels' channels are rows as the filter has them.
  void add_pointwise_filter_gradient(const View& windows) {
    Convolution& c = convolution_;
    c.filter.strides = dense_strides(c.filter.shape);
    Product product{.dtype = c.x.dtype,
                    .a_batch = groups(c.group_outputs()),
                    .b_batch = groups(c.group_inputs()),
                    .c_batch = groups(c.group_outputs() * c.group_inputs()),
                    .a_rows = {c.group_outputs(), 1},
                    .c_rows = {c.group_outputs(), c.group_inputs()},
                    .a_depth = View(c.y, {}).pixels(),
                    .b_depth = windows.pixels(),
                    .columns = c.group_inputs()};
    sequence_.append(compile_product(std::move(product), pool_),
                     {Sequence::kSecond, windows.address, Sequence::kOutput});
  }

  /// With a stride, the inputs fall into phases that different taps reach. Each is a convolution of the gradient.
  bool add_input_gradient() {
    Convolution& c = convolution_;
    std::array<std::vector<Phase>, 3> phases;
    Triple before{};
    Triple after{};
    int64_t count = 1;
    for (size_t i = 0; i < 3; ++i) {
      const WindowGeometry::Axis& axis = c.window.axes[i];
      count *= std::min(axis.stride, axis.input);
      if (count > kMostPhases) return false;
      for (int64_t first = 0; first < std::min(axis.stride, axis.input); ++first) {
        const Phase& phase = phases[i].emplace_back(axis, first);
        if (phase.taps == 0) continue;
        before[i] = std::max(before[i], -(phase.output + ((phase.taps - 1) * phase.output_step)));
        after[i] = std::max(after[i], phase.output + phase.count - axis.output);
      }
    }
    View y(c.y, Sequence::kFirst);
    if (!pad(y, before, after)) return false;
    if (!has_contiguous_channels(c.x)) make_channels_last(c.x);
    for (const Phase& depth : phases[0]) {
      for (const Phase& height : phases[1]) {
        for (const Phase& width : phases[2]) add_phase(y, {depth, height, width});
      }
    }
    return true;
  }

  void add_phase(const View& y, const std::array<Phase, 3>& phases) {
    const Convolution& c = convolution_;
    View x(c.x, Sequence::kOutput);
    View filter(c.filter, Sequence::kSecond);
    View windows = y;
    View taps = y;
    for (size_t i = 0; i < 3; ++i) {
      const Phase& phase = phases[i];
      x.slice(i, phase.first, phase.count, c.window.axes[i].stride);
      filter.slice(i, phase.tap, phase.taps, phase.tap_step);
      windows.slice(i, phase.output, phase.count);
      taps.slice(i, 0, phase.taps, phase.output_step);
    }
    if (element_count(filter.layout.shape) == 0) return clear(x);
    Product product{.dtype = c.x.dtype,
                    .a_batch = groups(c.group_outputs() * y.channel_stride()),
                    .b_batch = groups(c.group_outputs() * c.filter.strides[0]),
                    .c_batch = groups(c.group_inputs()),
                    .a_rows = windows.pixels(),
                    .c_rows = x.pixels(),
                    .a_depth = terms(y, taps.spatial(), {c.group_outputs(), y.channel_stride()}),
                    .b_depth = terms(y, filter.spatial(), {c.group_outputs(), c.filter.strides[0]}),
                    .columns = c.group_inputs(),
                    .b_column_stride = filter.channel_stride(),
                    .b_is_invariant = c.filter_is_invariant};
    sequence_.append(compile_product(std::move(product), pool_), {windows.address, filter.address, x.address});
  }

  Convolution& convolution_;
  const Pool& pool_;
  Sequence sequence_;
};

}  // namespace

std::optional<Compiled> compile_windowed_products(Convolution& convolution, const Pool& pool) {
  Convolution changed = convolution;
  std::optional<Compiled> compiled = Builder(changed, pool).build();
  if (compiled) convolution = changed;
  return compiled;
}

}  // namespace refluent::kernels::cpu
