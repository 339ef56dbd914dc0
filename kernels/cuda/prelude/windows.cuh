// Pooling's search, and plain convolutions for the geometries that cuDNN does not take.

struct WindowAxis {
  Size input, output;
  int64_t extent, stride, dilation, before;
};

/// Places, windows and taps all count row-major over three axes.
struct WindowGeometry {
  int64_t inputs() const { return depth.input * height.input * width.input; }
  int64_t outputs() const { return depth.output * height.output * width.output; }
  int64_t taps() const { return depth.extent * height.extent * width.extent; }

  /// Where a tap of a window falls; or -1, in the padding.
  int64_t place(int64_t window, int64_t tap) const {
    int64_t found = 0;
    int64_t scale = 1;
    const auto along = [&](const WindowAxis& axis) {
      const int64_t at = (window % axis.output * axis.stride) + (tap % axis.extent * axis.dilation) - axis.before;
      if (at < 0 || at >= axis.input) return false;
      found += at * scale;
      scale *= axis.input;
      window /= axis.output;
      tap /= axis.extent;
      return true;
    };
    return along(width) && along(height) && along(depth) ? found : -1;
  }

  /// The window whose tap falls on a place; or -1, if there is none.
  int64_t covering(int64_t place, int64_t tap) const {
    int64_t found = 0;
    int64_t scale = 1;
    const auto along = [&](const WindowAxis& axis) {
      const int64_t start = (place % axis.input) + axis.before - (tap % axis.extent * axis.dilation);
      if (start < 0 || start % axis.stride != 0 || start / axis.stride >= axis.output) return false;
      found += start / axis.stride * scale;
      scale *= axis.output;
      place /= axis.input;
      tap /= axis.extent;
      return true;
    };
    return along(width) && along(height) && along(depth) ? found : -1;
  }

  WindowAxis depth, height, width;
};

template <typename T>
inline void window_argmax(int64_t i, const T* x, int64_t* places, WindowGeometry window, Failure failure) {
  const T* plane = x + (i / window.outputs() * window.inputs());
  int64_t best = -1;
  for (int64_t tap = 0; tap < window.taps(); ++tap) {
    const int64_t place = window.place(i % window.outputs(), tap);
    if (place >= 0 && (best < 0 || precedes(plane[best], plane[place]))) best = place;
  }
  if (best < 0 && failure.claim()) failure.describe();
  places[i] = best;
}

/// Exact, unless the factors are float64.
template <typename T>
inline double wide_product(T a, T b) {
  if constexpr (sizeof(T) == 2) {
    return wide_product(static_cast<float>(a), static_cast<float>(b));
  } else {
    return static_cast<double>(a) * b;
  }
}

/// Channels are counted within one group.
struct Channels {
  int64_t images, groups, ins, outs;
};

template <typename T>
inline void conv(int64_t i, const T* x, const T* filter, T* y, WindowGeometry window, Channels channels) {
  const int64_t plane = i / window.outputs();
  x += plane / channels.outs * channels.ins * window.inputs();
  filter += plane % (channels.groups * channels.outs) * channels.ins * window.taps();
  double total = 0;
  for (int64_t tap = 0; tap < window.taps(); ++tap) {
    const int64_t place = window.place(i % window.outputs(), tap);
    for (int64_t in = 0; place >= 0 && in < channels.ins; ++in) {
      total += wide_product(x[(in * window.inputs()) + place], filter[(in * window.taps()) + tap]);
    }
  }
  y[i] = static_cast<T>(total);
}

template <typename T>
inline void conv_input_gradient(int64_t i, const T* y, const T* filter, T* x, WindowGeometry window,
                                Channels channels) {
  const int64_t plane = i / window.inputs();
  const int64_t group = plane / channels.ins % channels.groups;
  y += plane / channels.ins * channels.outs * window.outputs();
  filter += ((group * channels.outs * channels.ins) + (plane % channels.ins)) * window.taps();
  double total = 0;
  for (int64_t tap = 0; tap < window.taps(); ++tap) {
    const int64_t at = window.covering(i % window.inputs(), tap);
    for (int64_t out = 0; at >= 0 && out < channels.outs; ++out) {
      total += wide_product(y[(out * window.outputs()) + at], filter[(out * channels.ins * window.taps()) + tap]);
    }
  }
  x[i] = static_cast<T>(total);
}

template <typename T>
inline void conv_filter_gradient(int64_t i, const T* x, const T* y, T* filter, WindowGeometry window,
                                 Channels channels) {
  const int64_t out = i / window.taps() / channels.ins;
  x += ((out / channels.outs * channels.ins) + (i / window.taps() % channels.ins)) * window.inputs();
  y += out * window.outputs();
  double total = 0;
  for (int64_t at = 0; at < window.outputs(); ++at) {
    const int64_t place = window.place(at, i % window.taps());
    for (int64_t image = 0; place >= 0 && image < channels.images; ++image) {
      total += wide_product(x[(image * channels.groups * channels.ins * window.inputs()) + place],
                            y[(image * channels.groups * channels.outs * window.outputs()) + at]);
    }
  }
  filter[i] = static_cast<T>(total);
}
