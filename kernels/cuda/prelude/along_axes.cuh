// Reductions, scans and sorts. None depends on the order in which threads run, so results repeat bit for bit.

constexpr int kWarp = 32;

/// One for all the reductions of a kernel. With one each, a region of many could exceed a block's shared memory.
template <int kThreads, typename T>
inline T* shared_values() {
  __shared__ T values[kThreads];
  return values;
}

/// Combines the values of `kLanes` threads that lie `kStride` apart, and gives the first of them the result. All are
/// powers of two. Every thread of the block must call it.
template <int kThreads, int kStride, int kLanes, typename T, typename Operation>
inline T combine(T value, Operation operation) {
  constexpr int kSpan = kStride * kLanes;
  for (int distance = kStride; distance < kSpan && distance < kWarp; distance *= 2) {
    value = operation(value, static_cast<T>(__shfl_xor_sync(~0U, value, distance)));
  }
  if constexpr (kLanes > 1 && kSpan > kWarp) {
    T* const values = shared_values<kThreads, T>();
    __syncthreads();  // An earlier call may still be reading.
    values[threadIdx.x] = value;
    __syncthreads();
    constexpr int kStep = kStride > kWarp ? kStride : kWarp;
    if (threadIdx.x % kSpan < kStride) {
      for (int distance = kStep; distance < kSpan; distance += kStep) {
        value = operation(value, values[threadIdx.x + distance]);
      }
    }
  }
  return value;
}

/// A dense array, as lines along one axis.
struct Lines {
  int64_t start_of(int64_t line) const { return (line / step * length * step) + (line % step); }
  int64_t place_of(int64_t element) const { return element / step % length; }

  int64_t count, length, step;
};

/// `kLanes` neighbouring threads search each line.
template <int kThreads, int kLanes, bool kGreatest, typename T>
inline void arg_extreme(int64_t thread, const T* x, int64_t* places, Lines lines) {
  // Threads past the end repeat the last line, since all must reach the barriers.
  const int64_t line = lesser(thread / kLanes, lines.count - 1);
  const T* values = x + lines.start_of(line);
  const auto better = [&](int64_t a, int64_t b) {
    const int64_t first = lesser(a, b);
    const int64_t second = a + b - first;
    const T held = values[first * lines.step];
    const T other = values[second * lines.step];
    return held == held && (other != other || (kGreatest ? other > held : other < held)) ? second : first;
  };
  int64_t best = 0;
  for (int64_t place = thread % kLanes; place < lines.length; place += kLanes) best = better(best, place);
  best = combine<kThreads, 1, kLanes>(best, better);
  if (thread == line * kLanes) places[line] = best;
}

/// Each line has one thread or, for a sum, a whole block of `kLanes`, each with a piece of it.
template <int kLanes, bool kMultiplies, typename T>
inline void cumulate(int64_t thread, const T* x, T* y, Lines lines) {
  const int64_t start = lines.start_of(thread / kLanes);
  const int64_t piece = (lines.length + kLanes - 1) / kLanes;
  const int64_t begin = thread % kLanes * piece;
  const int64_t end = lesser(begin + piece, lines.length);
  Wide<T> total = kMultiplies ? 1 : 0;
  if constexpr (kLanes > 1) {
    __shared__ Wide<T> totals[kLanes];
    Wide<T> own = 0;
    for (int64_t i = begin; i < end; ++i) own += x[start + (i * lines.step)];
    totals[threadIdx.x] = own;
    __syncthreads();
    for (unsigned lane = 0; lane < threadIdx.x; ++lane) total += totals[lane];
  }
  for (int64_t i = begin; i < end; ++i) {
    const Wide<T> value = x[start + (i * lines.step)];
    total = kMultiplies ? total * value : total + value;
    y[start + (i * lines.step)] = static_cast<T>(total);
  }
}

/// Whether one place of a line sorts before another. Of equal values the earlier does, so no two places tie.
template <typename T>
inline bool sorts_before(const T* line, int64_t step, bool descending, int64_t a, int64_t b) {
  const T low = line[(descending ? b : a) * step];
  const T high = line[(descending ? a : b) * step];
  return a < b ? !precedes(high, low) : precedes(low, high);
}

/// Sorts each run of `width` places, by counting those that come before each.
template <typename T>
inline void sort_runs(int64_t i, const T* x, int64_t* order, Lines lines, bool descending, int64_t width) {
  const int64_t place = lines.place_of(i);
  const int64_t start = i - (place * lines.step);
  const int64_t run = place / width * width;
  int64_t rank = run;
  for (int64_t other = run; other < lesser(run + width, lines.length); ++other) {
    rank += sorts_before(x + start, lines.step, descending, other, place) ? 1 : 0;
  }
  order[start + (rank * lines.step)] = place;
}

/// Merges sorted runs of `width` in pairs: each entry looks itself up in the other run.
template <typename T>
inline void merge_runs(int64_t i, const T* x, const int64_t* runs, int64_t* order, Lines lines, bool descending,
                       int64_t width) {
  const int64_t place = lines.place_of(i);
  const int64_t start = i - (place * lines.step);
  const int64_t other = ((place / width) ^ 1) * width;
  const int64_t earlier = partition_point(lesser(width, lines.length - other), [&](int64_t entry) {
    return sorts_before(x + start, lines.step, descending, runs[start + ((other + entry) * lines.step)], runs[i]);
  });
  const int64_t rank = (place / (2 * width) * 2 * width) + (place % width) + earlier;
  order[start + (rank * lines.step)] = runs[i];
}

template <typename T>
inline void take_in_order(int64_t i, const T* x, T* sorted, const int64_t* order, Lines lines) {
  sorted[i] = x[i + ((order[i] - lines.place_of(i)) * lines.step)];
}

template <typename T>
inline void search_sorted(int64_t i, const T* sorted, const T* values, int64_t* places, int64_t length, bool right) {
  places[i] = partition_point(
      length, [&](int64_t at) { return right ? !precedes(values[i], sorted[at]) : precedes(sorted[at], values[i]); });
}
