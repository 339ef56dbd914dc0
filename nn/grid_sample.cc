#include "nn/grid_sample.h"

#include "nn/arguments.h"
#include "nn/resize.h"
#include "ops/ops.h"
#include "ops/support.h"

namespace refluent::nn {
namespace {

using internal::require;

Variable as_scalar(const Size& size, const Variable& like) {
  return cast(like.program(), to_operand(size), like.dtype());
}

Variable reflected(const Variable& places, const Size& size, bool align_corners) {
  const double edge = align_corners ? 0 : -0.5;
  const Variable period = as_scalar(Size::max((size - (align_corners ? 1 : 0)) * 2, 1), places);
  const Variable phase = (places - edge) % period;
  return minimum(phase, period - phase) + edge;
}

/// One of the pixels that a sample is made of.
struct Tap {
  Variable place;
  Variable weight;
};

std::vector<Tap> taps_along(const Variable& coordinate, const Size& size, const GridSampleOptions& options) {
  const bool has_zeros = options.padding_mode == GridPadding::kZeros;
  const Variable length = as_scalar(size, coordinate);
  const Variable places =
      options.align_corners ? (coordinate + 1) / 2 * (length - 1) : ((coordinate + 1) * length - 1) / 2;
  const auto folded = [&](const Variable& at) {
    if (has_zeros) return at;
    const Variable within =
        options.padding_mode == GridPadding::kReflection ? reflected(at, size, options.align_corners) : at;
    // On the outermost pixels the slope is already 0, as in PyTorch.
    return where(within <= 0, 0, where(within >= length - 1, length - 1, within));
  };
  std::vector<Tap> taps;
  const auto add = [&](const Variable& pixel, const Variable& weight) {
    const Variable inside = (pixel >= 0) & (pixel < length);
    taps.push_back({internal::clamped_indices(pixel, size), has_zeros ? where(inside, weight, 0) : weight});
  };
  if (options.mode == Interpolation::kNearest) {
    add(round(folded(places)), ones_like(places));
  } else if (options.mode == Interpolation::kLinear) {
    const Variable at = folded(places);
    const Variable low = floor(at);
    add(low, 1 - (at - low));
    add(low + 1, at - low);
  } else {
    const Variable low = floor(places);
    const Variable share = places - low;
    for (int step = -1; step <= 2; ++step)
      add(folded(low + step), internal::cubic_weight(step > 0 ? step - share : share - step, -0.75));
  }
  return taps;
}

}  // namespace

Variable grid_sample(const Input& input, const Variable& grid, const GridSampleOptions& options) {
  const ir::Site site("grid_sample", input.location);
  const Variable x = beside(input, grid);
  internal::require_float("the input", x);
  internal::require_float("the grid", grid);
  internal::require_rank("the input", x, 3, 5, "[batch, channels, 1 to 3 spatial axes]");
  internal::require_rank("the grid", grid, x.rank(), x.rank(), "[batch, places..., axes]");
  require(options.mode != Interpolation::kArea && options.mode != Interpolation::kNearestExact,
          "the mode must be linear, cubic or nearest.");
  const int axes = x.rank() - 2;
  const Variable checked = require_equal(cast(is_narrow(x.dtype()) ? grid : beside(grid, x), ir::widened(x.dtype())),
                                         grid.size(-1), axes, "the grid needs one coordinate for each spatial axis");
  std::vector<Tap> taps(1);
  for (int axis = 0; axis < axes; ++axis) {
    const Size size = x.size(2 + axis);
    std::vector<Tap> combined;
    for (const Tap& inner : taps_along(index(checked, {kEllipsis, int64_t{axes - 1 - axis}}), size, options)) {
      for (const Tap& outer : taps) {
        combined.push_back(axis == 0 ? inner
                                     : Tap{outer.place * to_operand(size) + inner.place, inner.weight * outer.weight});
      }
    }
    taps = std::move(combined);
  }
  const Variable planes = merged(x, 2, x.rank());
  Variable result;
  for (const Tap& tap : taps) {
    // A finite pixel of weight zero still has a say in the gradient of the grid.
    const Variable pixels = gathered(planes, tap.place, 2, 1);
    const Variable weight = expand_dims(tap.weight, 1);
    const Variable part = where((weight != 0) | isfinite(pixels), pixels, 0) * weight;
    result = result.valid() ? part + result : part;
  }
  return cast(result, x.dtype());
}

}  // namespace refluent::nn
