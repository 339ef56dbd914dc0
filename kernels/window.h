#pragma once

#include <array>

#include "graph/ir.h"

namespace refluent::kernels {

/// The geometry of a convolution or a pooling. It always has three axes: missing ones lead, and have size 1.
struct WindowGeometry {
  struct Axis {
    int64_t input = 1, output = 1, extent = 1, stride = 1, dilation = 1, before = 0, after = 0;

    /// Where a tap of a window falls in the input. It is in the padding unless `contains` it.
    int64_t place(int64_t window, int64_t tap) const { return (window * stride) + (tap * dilation) - before; }
    bool contains(int64_t place) const { return place >= 0 && place < input; }
  };

  /// Each of the shapes ends with the spatial sizes.
  WindowGeometry(const ir::Attributes& attributes, const Shape& input, const Shape& extent, const Shape& output);

  int64_t inputs() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t outputs() const { return axes[0].output * axes[1].output * axes[2].output; }
  int64_t taps() const { return axes[0].extent * axes[1].extent * axes[2].extent; }

  /// Calls `visit(tap, place)` for each tap of one window that is not in the padding. All three count row-major.
  template <typename Visit>
  void for_each_tap(int64_t window, Visit visit) const {
    const auto& [depth, height, width] = axes;
    const int64_t line = window / width.output;
    for (int64_t i = 0; i < depth.extent; ++i) {
      const int64_t z = depth.place(line / height.output, i);
      if (!depth.contains(z)) continue;
      for (int64_t j = 0; j < height.extent; ++j) {
        const int64_t y = height.place(line % height.output, j);
        if (!height.contains(y)) continue;
        for (int64_t k = 0; k < width.extent; ++k) {
          const int64_t x = width.place(window % width.output, k);
          if (!width.contains(x)) continue;
          visit((((i * height.extent) + j) * width.extent) + k, (((z * height.input) + y) * width.input) + x);
        }
      }
    }
  }

  std::array<Axis, 3> axes;
};

inline constexpr const char* kWindowInPadding =
    "a window lies wholly in the padding, so it has no maximum: use less padding";

}  // namespace refluent::kernels
