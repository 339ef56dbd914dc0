// Softmax, the norms and their gradients, under their names in graph/calls.cc.

/// A row of a dense matrix, which so many neighbouring threads share: a warp at most, or else the whole block.
struct Row {
  // Threads past the last row have no elements, but must reach the barriers.
  Row(int64_t thread, Size lanes, int64_t rows, int64_t length)
      : number(thread / lanes), length(number < rows ? length : 0), lane(thread % lanes), lanes(lanes) {}

  /// Calls `visit(element, column)` for this thread's share.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (int64_t column = lane; column < length; column += lanes) visit((number * length) + column, column);
  }

  /// Gives every thread the result.
  template <typename T, typename Operation>
  T across(T value, Operation operation) const {
    value = combine(value, 1, lanes, operation);
    if (lanes > kWarp) {
      T* const values = shared_values<T>();
      __syncthreads();
      if (lane == 0) values[0] = value;
      __syncthreads();
      value = values[0];
    }
    return value;
  }

  double total(double own) const {
    return across(own, [](double a, double b) { return a + b; });
  }
  double mean(double own) const { return total(own) / static_cast<double>(length); }

  template <typename T>
  T peak(const T* x) const {
    T own = lowest<T>();
    for_each([&](int64_t i, int64_t) { own = op_maximum(own, x[i]); });
    return across(own, [](T a, T b) { return op_maximum(a, b); });
  }

  int64_t number, length;
  int lane, lanes;
};

template <typename T>
inline void softmax_about(const Row& row, const T* x, T* y, T shift) {
  double own = 0;
  row.for_each([&](int64_t i, int64_t) { own += y[i] = op_exp(x[i] - shift); });
  const auto total = static_cast<T>(row.total(own));
  const T factor = total == 0 ? 0 : 1 / total;
  row.for_each([&](int64_t i, int64_t) { y[i] *= factor; });
}

template <typename T>
inline void softmax(const Row& row, const T* x, T* y) {
  softmax_about(row, x, y, row.peak(x));
}

template <typename T>
inline void masked_softmax(const Row& row, const T* x, T* y) {
  const T peak = row.peak(x);
  softmax_about(row, x, y, peak == lowest<T>() ? T{0} : peak);
}

template <typename T>
inline void log_softmax(const Row& row, const T* x, T* y) {
  const T peak = row.peak(x);
  double own = 0;
  row.for_each([&](int64_t i, int64_t) { own += op_exp(x[i] - peak); });
  const T logarithm = op_log(static_cast<T>(row.total(own)));
  row.for_each([&](int64_t i, int64_t) { y[i] = (x[i] - peak) - logarithm; });
}

template <typename T>
inline void softmax_backward(const Row& row, const T* y, const T* gradient, T* result) {
  double own = 0;
  row.for_each([&](int64_t i, int64_t) { own += gradient[i] * y[i]; });
  const auto total = static_cast<T>(row.total(own));
  row.for_each([&](int64_t i, int64_t) { result[i] = y[i] * (gradient[i] - total); });
}

template <typename T>
inline void log_softmax_backward(const Row& row, const T* y, const T* gradient, T* result) {
  double own = 0;
  row.for_each([&](int64_t i, int64_t) { own += gradient[i]; });
  const auto total = static_cast<T>(row.total(own));
  row.for_each([&](int64_t i, int64_t) { result[i] = gradient[i] - (op_exp(y[i]) * total); });
}

/// As `Moments` in nn/normalization.cc, which explains them.
template <typename T>
struct Moments {
  Moments(const Row& row, const T* x, double eps, bool centres) {
    constexpr double kLeastSpread = sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022;
    const double share = 1 / static_cast<double>(row.length);
    const T first = centres && row.length > 0 ? x[row.number * row.length] : T{0};
    double mean = 0;
    double spread = 0;
    row.for_each([&](int64_t i, int64_t) {
      const double part = (x[i] - first) * share;
      mean += part;
      spread += fabs(part);
    });
    spread = row.total(spread);
    if (centres) mean = row.total(mean);
    if (centres && spread < highest<T>()) pivot = static_cast<T>(first + mean);
    scale = static_cast<T>(1 / op_minimum(op_maximum(spread, op_maximum(kLeastSpread, sqrt(eps))), 1 / kLeastSpread));

    double total = 0;
    double squares = 0;
    row.for_each([&](int64_t i, int64_t) {
      const T deviation = (x[i] - pivot) * scale;
      total += deviation;
      squares += deviation * deviation;
    });
    mean = centres ? row.mean(total) : 0;
    residue = static_cast<T>(mean);
    inverse = static_cast<T>(1 / sqrt(op_maximum(row.mean(squares) - (mean * mean), 0.0) + (eps * scale * scale)));
  }

  T standardised(T x) const { return (((x - pivot) * scale) - residue) * inverse; }

  T pivot = 0, scale, residue, inverse;
};

template <typename T>
inline void layer_norm(const Row& row, const T* x, const T* weight, const T* bias, T* y, double eps) {
  const Moments<T> moments(row, x, eps, true);
  row.for_each([&](int64_t i, int64_t column) { y[i] = (moments.standardised(x[i]) * weight[column]) + bias[column]; });
}

template <typename T>
inline void rms_norm(const Row& row, const T* x, const T* weight, T* y, double eps) {
  const Moments<T> moments(row, x, eps, false);
  row.for_each([&](int64_t i, int64_t column) { y[i] = moments.standardised(x[i]) * weight[column]; });
}

/// Gives x's gradient, and keeps each row's four moments for the kernel that adds up those of the weights.
template <bool kCentres, typename T>
inline void norm_backward(const Row& row, const T* x, const T* gradient, const T* weight, T* result, T* kept,
                          double eps) {
  const Moments<T> moments(row, x, eps, kCentres);
  if (row.lane == 0 && row.length > 0) reinterpret_cast<Moments<T>*>(kept)[row.number] = moments;
  double total = 0;
  double products = 0;
  row.for_each([&](int64_t i, int64_t column) {
    const T weighted = gradient[i] * weight[column];
    total += weighted;
    products += weighted * moments.standardised(x[i]);
  });
  const auto mean = static_cast<T>(kCentres ? row.mean(total) : 0);
  const auto projection = static_cast<T>(row.mean(products));
  row.for_each([&](int64_t i, int64_t column) {
    result[i] = ((gradient[i] * weight[column]) - mean - (moments.standardised(x[i]) * projection)) *
                (moments.inverse * moments.scale);
  });
}
