#include "interop/grid_sample.h"

#include "interop/lowering.h"
#include "nn/resize.h"

namespace refluent::importers {
namespace {

using nn::internal::clamped_indices;
using nn::internal::cubic_weight;

Variable reflected(const Variable& places, const Size& size, bool align_corners) {
  const double edge = align_corners ? 0 : -0.5;
  const Variable period = as_scalar(Size::max((size - (align_corners ? 1 : 0)) * 2, 1), places);
  const Variable phase = (places - edge) % period;
  return minimum(phase, period - phase) + edge;
}

/// One of the pixels that a sample is made of. A weight that is left out is 1.
struct Tap {
  Variable place;
  Variable weight;
};

std::vector<Tap> taps_along(const Variable& coordinate, const Size& size, const std::string& mode,
                            const std::string& padding, bool align_corners) {
  const Variable length = as_scalar(size, coordinate);
  const Variable places = align_corners ? (coordinate + 1) * (length - 1) / 2 : ((coordinate + 1) * length - 1) / 2;
  const auto folded = [&](const Variable& at) {
    return padding == "reflection" ? reflected(at, size, align_corners) : at;
  };
  std::vector<Tap> taps;
  const auto add = [&](const Variable& pixel, const Variable& weight) {
    const Variable inside = (pixel >= 0) & (pixel < length);
    taps.push_back({clamped_indices(pixel, size), padding == "zeros" ? where(inside, weight, 0) : weight});
  };
  const Variable low = floor(places);
  const Variable share = places - low;
  if (mode == "nearest") {
    add(round(folded(places)), ones_like(places));
  } else if (mode.ends_with("linear")) {
    add(folded(low), 1 - share);
    add(folded(low + 1), share);
  } else {
    for (int step = -1; step <= 2; ++step)
      add(folded(low + step), cubic_weight(step > 0 ? step - share : share - step, -0.75));
  }
  return taps;
}

}  // namespace

Variable grid_sample(const Variable& x, const Variable& grid, const std::string& mode, const std::string& padding,
                     bool align_corners) {
  require(x.rank() >= 3 && x.rank() <= 5 && grid.rank() == x.rank(), "it needs an image and a grid of rank 3 to 5");
  const int axes = x.rank() - 2;
  const Variable checked = ops::require_equal(cast(grid, x.dtype()), grid.size(-1), axes,
                                              "the grid needs one coordinate for each spatial axis");
  std::vector<Tap> taps(1);
  for (int axis = 0; axis < axes; ++axis) {
    const Size size = x.size(2 + axis);
    const Variable coordinate = index(checked, {kEllipsis, int64_t{axes - 1 - axis}});
    std::vector<Tap> combined;
    for (const Tap& inner : taps_along(coordinate, size, mode, padding, align_corners)) {
      for (const Tap& outer : taps) {
        const Variable place = axis == 0 ? inner.place : outer.place * to_operand(size) + inner.place;
        combined.push_back({place, affine(inner.weight, outer.weight, {})});
      }
    }
    taps = std::move(combined);
  }
  const Variable planes = ops::merged(x, 2, x.rank());
  Variable result;
  for (const Tap& tap : taps) {
    // A finite pixel of weight zero still has a say in the gradient of the grid.
    const Variable pixels = ops::gathered(planes, tap.place, 2, 1);
    const Variable weight = expand_dims(tap.weight, 1);
    result = affine(where((weight != 0) | isfinite(pixels), pixels, 0), weight, result);
  }
  return result;
}

}  // namespace refluent::importers
