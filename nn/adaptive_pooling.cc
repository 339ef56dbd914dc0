// A rectangle's mean or maximum is taken one axis at a time.
#include "nn/adaptive_pooling.h"

#include "nn/arguments.h"
#include "nn/building.h"
#include "ops/ops.h"

namespace refluent::nn {
namespace {

using internal::Images;

/// The windows along one axis.
class AdaptiveWindows {
 public:
  AdaptiveWindows(const Variable& x, int axis, const Size& count) : axis_(axis), count_(count) {
    const Size size = x.size(axis);
    if (count.known() == 1 || (size.known() && count.known() && *size.known() % *count.known() == 0)) return;
    const Program program = x.program();
    const Variable windows = count.in(program);
    const Variable scaled = expand_dims(arange(program, count), 1) * size.in(program);
    const Variable start = floor_divide(scaled, windows);
    const Variable end = floor_divide(scaled + (size + count - 1).in(program), windows);
    const Size longest = ((size + count - 1) / count) + 1;
    const Variable places = start + arange(program, longest);
    inside_ = places < end;
    places_ = minimum(places, end - 1);
  }

  /// `x`, with the axis replaced by [window, place]. A short window repeats its last element.
  Variable of(const Variable& x) const {
    if (places_.valid()) return take(x, places_, axis_);
    Sizes sizes = x.sizes();
    sizes[axis_] = sizes[axis_] / count_;
    sizes.insert(sizes.begin() + axis_, count_);
    return reshape(x, sizes);
  }

  Variable means(const Variable& x) const {
    if (!places_.valid()) return mean(of(x), {.axis = axis_ + 1});
    const Variable inside = expand_dims(inside_, axis_range(2, x.rank() + 1 - axis_));
    const Variable share = reciprocal(sum(inside, {.axis = 1, .dtype = x.dtype()}));
    return sum(where(inside, of(x), 0), {.axis = axis_ + 1}) * share;
  }

  Maxima maxima(const Maxima& of_later_axes) const {
    const Variable values = of(of_later_axes.values);
    const Variable best = argmax(values, {.axis = axis_ + 1, .keepdims = true});
    const auto pick = [&](const Variable& from) { return squeeze(take_along_axis(from, best, axis_ + 1), axis_ + 1); };
    return {pick(values), pick(of(of_later_axes.indices))};
  }

 private:
  int axis_;
  Size count_;
  Variable places_, inside_;  // [window, place]. Not needed if the windows tile the axis.
};

/// The size of each spatial axis of the result. Attaches to `batch` the checks that only a run can make.
Sizes checked_output_sizes(Variable& batch, const PerAxis<Size>& output_size) {
  Sizes sizes = internal::for_each_axis("output_size", output_size, batch.rank() - 2);
  for (int axis = 2; axis < batch.rank(); ++axis) {
    Size& size = sizes[axis - 2];
    if (size.known() == kUnknown) size = batch.size(axis);
    batch = internal::with_size_at_least(batch, batch.size(axis), 1, "the input has an empty spatial axis.");
    batch = internal::with_size_at_least(batch, size, 1, "each output size must be at least 1.");
  }
  return sizes;
}

Variable adaptive_avg_pool(int axes, const Variable& x, const PerAxis<Size>& output_size) {
  const Images images(x, axes);
  Variable means = images.batch;
  const Sizes sizes = checked_output_sizes(means, output_size);
  if (std::ranges::all_of(sizes, [](const Size& size) { return size.known() == 1; })) {  // One pass will do.
    return images.like_input(mean(means, {.axis = axis_range(2, 2 + axes), .keepdims = true}));
  }
  for (int axis = 0; axis < axes; ++axis) means = AdaptiveWindows(means, 2 + axis, sizes[axis]).means(means);
  return images.like_input(means);
}

Maxima adaptive_max_pool(int axes, const Variable& x, const PerAxis<Size>& output_size) {
  const Images images(x, axes);
  Variable batch = images.batch;
  const Sizes sizes = checked_output_sizes(batch, output_size);
  const Sizes whole = batch.sizes();
  const Variable places = arange(x.program(), count_along(batch, axis_range(2, 2 + axes)));
  Maxima maxima{batch, broadcast_to(reshape(places, Sizes(whole.begin() + 2, whole.end())), whole)};
  // The last axis goes first, so that the first of equals in row-major order wins.
  for (int axis = axes - 1; axis >= 0; --axis)
    maxima = AdaptiveWindows(maxima.values, 2 + axis, sizes[axis]).maxima(maxima);
  return {images.like_input(maxima.values), images.like_input(maxima.indices)};
}

}  // namespace

Variable adaptive_avg_pool1d(const Input& x, const PerAxis<Size>& output_size) {
  const ir::Site site("adaptive_avg_pool1d", x.location);
  return adaptive_avg_pool(1, x, output_size);
}

Variable adaptive_avg_pool2d(const Input& x, const PerAxis<Size>& output_size) {
  const ir::Site site("adaptive_avg_pool2d", x.location);
  return adaptive_avg_pool(2, x, output_size);
}

Variable adaptive_avg_pool3d(const Input& x, const PerAxis<Size>& output_size) {
  const ir::Site site("adaptive_avg_pool3d", x.location);
  return adaptive_avg_pool(3, x, output_size);
}

Variable adaptive_max_pool1d(const Input& x, const PerAxis<Size>& output_size) {
  return adaptive_max_pool1d_with_indices(x, output_size).values;
}

Variable adaptive_max_pool2d(const Input& x, const PerAxis<Size>& output_size) {
  return adaptive_max_pool2d_with_indices(x, output_size).values;
}

Variable adaptive_max_pool3d(const Input& x, const PerAxis<Size>& output_size) {
  return adaptive_max_pool3d_with_indices(x, output_size).values;
}

Maxima adaptive_max_pool1d_with_indices(const Input& x, const PerAxis<Size>& output_size) {
  const ir::Site site("adaptive_max_pool1d", x.location);
  return adaptive_max_pool(1, x, output_size);
}

Maxima adaptive_max_pool2d_with_indices(const Input& x, const PerAxis<Size>& output_size) {
  const ir::Site site("adaptive_max_pool2d", x.location);
  return adaptive_max_pool(2, x, output_size);
}

Maxima adaptive_max_pool3d_with_indices(const Input& x, const PerAxis<Size>& output_size) {
  const ir::Site site("adaptive_max_pool3d", x.location);
  return adaptive_max_pool(3, x, output_size);
}

}  // namespace refluent::nn
