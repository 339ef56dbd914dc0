// Convolutions of few pixels with large filters. Each window is copied into a row that is ordered as a filter is, so
// that the filter, and its gradient, are plain matrices where they lie.
#include <algorithm>

#include "kernels/cpu/products/product.h"
#include "kernels/cpu/sequence.h"
#include "kernels/cpu/windows/convolution.h"

namespace refluent::kernels::cpu {
namespace {

/// Copies between images and the matrix of their windows.
template <typename T>
class Unfolding {
 public:
  Unfolding(const Convolution& c, Pool pool)
      : pool_(std::move(pool)),
        images_(c.images()),
        windows_(c.window.outputs()),
        taps_(c.window.taps()),
        channels_(c.group_inputs()),
        image_stride_(c.x.strides[0]),
        channel_stride_(c.x.strides[1]),
        tasks_(pool_->tasks_for(static_cast<double>(images_ * windows_ * taps_ * channels_))),
        places_(windows_ * taps_, kPadding) {
    const Offsets pixels = spatial_offsets(c.x);
    for (int64_t window = 0; window < windows_; ++window) {
      c.window.for_each_tap(window,
                            [&](int64_t tap, int64_t place) { places_[(window * taps_) + tap] = pixels[place]; });
    }
  }

  void unfold(const T* x, T* matrix) const {
    const int64_t rows = images_ * windows_;
    pool_->run_parts(rows, std::min(rows, tasks_), [&](int64_t begin, int64_t end, int64_t /*task*/) {
      for (int64_t row = begin; row < end; ++row) {
        for_each_tap(x, matrix, row, [count = channels_, from = channel_stride_, to = taps_](const T* pixel, T* terms) {
          for (int64_t i = 0; i < count; ++i) terms[i * to] = pixel != nullptr ? pixel[i * from] : 0;
        });
      }
    });
  }

  /// The images are dense, with their channels innermost.
  void fold(const T* matrix, T* x) const {
    pool_->run_parts(images_, std::min(images_, tasks_), [&](int64_t begin, int64_t end, int64_t /*task*/) {
      std::fill(x + (begin * image_stride_), x + (end * image_stride_), 0);
      for (int64_t row = begin * windows_; row < end * windows_; ++row) {
        for_each_tap(x, matrix, row, [count = channels_, from = taps_](T* pixel, const T* terms) {
          for (int64_t i = 0; pixel != nullptr && i < count; ++i) pixel[i] += terms[i * from];
        });
      }
    });
  }

 private:
  static constexpr int64_t kPadding = std::numeric_limits<int64_t>::min();

  /// Gives each tap's pixel, or null for one in the padding, and its first term in the row.
  void for_each_tap(auto* x, auto* matrix, int64_t row, const auto& visit) const {
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const int64_t place = places_[(row % windows_ * taps_) + tap];
      visit(place == kPadding ? nullptr : x + (row / windows_ * image_stride_) + place,
            matrix + (row * channels_ * taps_) + tap);
    }
  }

  Pool pool_;
  int64_t images_, windows_, taps_, channels_, image_stride_, channel_stride_, tasks_;
  std::vector<int64_t> places_;  // Within an image, by window and tap.
};

template <typename T>
Compiled compile_as(const Convolution& c, const Pool& pool) {
  const int64_t terms = c.group_inputs() * c.window.taps();
  const int64_t filters = c.group_outputs();
  const int64_t pixels = c.images() * c.window.outputs();
  const auto product = [&](int64_t rows, int64_t depth, int64_t columns, bool turns_a, bool turns_b) {
    return compile_product({.dtype = c.x.dtype,
                            .a_rows = {rows, turns_a ? 1 : depth},
                            .c_rows = {rows, columns},
                            .a_depth = {depth, turns_a ? rows : 1},
                            .b_depth = {depth, turns_b ? 1 : columns},
                            .columns = columns,
                            .b_column_stride = turns_b ? depth : 1,
                            .b_is_invariant = c.filter_is_invariant},
                           pool);
  };
  const bool folds = c.kind == ir::OpKind::kConvInputGradient;
  Compiled copy{make_kernel([unfolding = Unfolding<T>(c, pool), folds](std::byte* const* pointers) {
    const auto* const from = reinterpret_cast<const T*>(pointers[0]);
    auto* const to = reinterpret_cast<T*>(pointers[1]);
    folds ? unfolding.fold(from, to) : unfolding.unfold(from, to);
  })};
  Sequence sequence;
  const Sequence::Address matrix = sequence.allocate(pixels * terms * static_cast<int64_t>(sizeof(T)));
  if (folds) {
    sequence.append(product(pixels, filters, terms, false, false), {Sequence::kFirst, Sequence::kSecond, matrix});
    sequence.append(std::move(copy), {matrix, Sequence::kOutput});
    return std::move(sequence).finish();
  }
  sequence.append(std::move(copy), {Sequence::kFirst, matrix});
  if (c.kind == ir::OpKind::kConv) {
    sequence.append(product(pixels, terms, filters, false, true), {matrix, Sequence::kSecond, Sequence::kOutput});
  } else {
    sequence.append(product(filters, pixels, terms, true, false), {Sequence::kSecond, matrix, Sequence::kOutput});
  }
  return std::move(sequence).finish();
}

}  // namespace

std::optional<Compiled> compile_unfolded_windows(Convolution& c, const Pool& pool) {
  // Beyond this, copying the windows costs more than turning the filter round.
  constexpr int64_t kMostPixelsForFilter = 2;
  constexpr int64_t kLeastWeights = 1 << 14;
  const bool suits = c.groups == 1 && c.window.taps() > 1 && element_count(c.filter.shape) >= kLeastWeights &&
                     c.images() * c.window.outputs() <= kMostPixelsForFilter * c.group_outputs();
  if (!suits) return std::nullopt;
  c.filter.strides = dense_strides(c.filter.shape);
  make_channels_last(c.y);
  if (c.kind == ir::OpKind::kConvInputGradient) make_channels_last(c.x);
  return ir::dispatch_float(c.x.dtype, [&]<typename T>(T) { return compile_as<T>(c, pool); });
}

}  // namespace refluent::kernels::cpu
