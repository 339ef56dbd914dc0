#include "interop/sampling.h"

#include <cmath>

namespace refluent::importers {
namespace {

/// The weight of a pixel at this distance, which is not negative.
Variable kernel_at(const Variable& distance, bool cubic, double a) {
  if (!cubic) return relu(1 - distance);
  const Variable near = (distance * (a + 2) - (a + 3)) * square(distance) + 1;
  const Variable far = (((distance - 5) * distance + 8) * distance - 4) * a;
  return where(distance <= 1, near, where(distance < 2, far, 0));
}

/// Where each new pixel lies among the old ones.
Variable source_places(const Variable& steps, const Size& old_size, const AxisResize& change, const Variable& scale,
                       const std::string& rule) {
  if (rule == "asymmetric") return steps / scale;
  if (rule == "by_ratio")
    return steps * (change.scale.valid() ? 1 / scale : as_scalar(old_size, steps) / as_scalar(change.size, steps));
  if (rule == "tf_half_pixel_for_nn") return (steps + 0.5) / scale;
  if (rule == "half_pixel") return (steps + 0.5) / scale - 0.5;
  const Variable size = as_scalar(old_size, steps);
  const Variable count = as_scalar(change.size, steps);
  const Variable exact_count = change.scale.valid() ? size * scale : count;
  if (rule == "align_corners" || rule == "align_unrounded_corners") {
    const Variable span = rule == "align_corners" ? count : where(scale < 1, exact_count, count);
    return where(span > 1, steps * (size - 1) / (span - 1), 0);
  }
  if (rule == "tf_crop_and_resize") {
    require(change.start.valid(), "tf_crop_and_resize needs a region");
    const Variable start = cast(change.start, steps.dtype()) * (size - 1);
    const Variable length = cast(change.end, steps.dtype()) * (size - 1) - start;
    return start + where(exact_count > 1, steps * length / (exact_count - 1), length / 2);
  }
  const Variable centred = (steps + 0.5) / scale - 0.5;
  if (rule == "pytorch_half_pixel") return where(count > 1, centred, 0);
  return centred + size / 2 * (1 - count / exact_count);
}

Variable rounded(const Variable& places, const std::string& rule) {
  if (rule == "floor") return floor(places);
  if (rule == "ceil") return ceil(places);
  return rule == "round_prefer_ceil" ? floor(places + 0.5) : ceil(places - 0.5);
}

Variable clamped_indices(const Variable& places, const Size& size) {
  return clip(astype(places, DType::kInt64), {.min = 0, .max = to_operand(size - 1)});
}

Variable interpolated(const Variable& x, int axis, const Variable& places, const Variable& scale,
                      const Resampling& how) {
  const Size size = x.size(axis);
  const bool cubic = how.mode == "cubic";
  const int reach = cubic ? 2 : 1;
  // Antialiasing stretches the kernel over the pixels that a smaller image drops.
  const Variable shrink = how.antialias ? minimum(scale, 1) : Variable();
  const Size radius = how.antialias ? Size(astype(ceil(reach / shrink), DType::kInt64)) : Size(reach);
  const Variable offsets = cast(arange(x.program(), radius * 2) - to_operand(radius - 1), places.dtype());
  const Variable pixels = floor(places) + expand_dims(offsets, 1);  // [tap, place]
  Variable weights = kernel_at(affine(abs(pixels - places), shrink, {}), cubic, how.cubic_coefficient);
  if (how.excludes_outside) weights = where((pixels >= 0) & (pixels < as_scalar(size, places)), weights, 0);
  if (how.excludes_outside || how.antialias) weights = weights / sum(weights, {.axis = 0});
  const Variable indices = clamped_indices(pixels, size);
  weights = along(weights, axis, x.rank());
  if (how.antialias) return sum(take(x, indices, axis) * weights, {.axis = axis});
  Variable result;
  for (int64_t tap = 0; tap < 2 * reach; ++tap) {
    result = affine(take(x, index(indices, {tap}), axis), index(weights, {tap}), result);
  }
  return result;
}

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
      add(folded(low + step), kernel_at(step > 0 ? step - share : share - step, true, -0.75));
  }
  return taps;
}

}  // namespace

Size scaled_size(Facts& facts, const Size& size, const Variable& scale) {
  return facts.size(astype(as_scalar(size, scale) * scale, DType::kInt64));
}

Variable resize_axis(Facts& facts, const Variable& x, int axis, const AxisResize& change, const Resampling& how) {
  const Size size = x.size(axis);
  const bool nearest = how.mode == "nearest";
  const bool crops = how.coordinates == "tf_crop_and_resize";
  require(nearest || is_float(x.dtype()), "only floats can be interpolated");
  // The nearest pixel is found in float32, and so is the same one in either precision.
  const Variable steps = astype(arange(x.program(), change.size), nearest ? DType::kFloat32 : x.dtype());
  const Variable scale =
      change.scale.valid() ? cast(change.scale, steps.dtype()) : as_scalar(change.size, steps) / as_scalar(size, steps);
  if (const std::optional<Array> known = facts.constant(scale); known && !crops) {
    const auto factor = known->item<double>();
    if (factor == 1) return x;
    const bool copies = is_listed(how.coordinates, "asymmetric by_ratio")
                            ? how.rounding == "floor"
                            : how.coordinates.ends_with("half_pixel") && how.rounding[0] == 'r';
    if (nearest && copies && factor == std::floor(factor)) return repeat(x, known->item<int64_t>(), axis);
  }
  const Variable places = source_places(steps, size, change, scale, how.coordinates);
  Variable result = nearest ? take(x, clamped_indices(rounded(places, how.rounding), size), axis)
                            : interpolated(x, axis, places, scale, how);
  if (!crops) return result;
  const Variable inside = (places >= 0) & (places <= as_scalar(size - 1, places));
  return where(along(inside, axis, x.rank()), result, ir::scalar(x.program(), how.extrapolation, x.dtype()));
}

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
  for (const Tap& tap : taps)
    result = affine(ops::gathered(planes, tap.place, 2, 1), expand_dims(tap.weight, 1), result);
  return result;
}

}  // namespace refluent::importers
