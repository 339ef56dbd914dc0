// Reductions, scans and sorts. None depends on the order in which threads run, so results repeat bit for bit.

/// One for all the reductions of a kernel. With one each, a region of many could exceed a block's shared memory.
template <typename T>
inline T* shared_values() {
  __shared__ T values[kBlockThreads];
  return values;
}

/// Combines the values of so many `lanes` that lie `stride` apart, and gives the first of them the result. Both are
/// powers of two. Every thread of the block must call it.
template <typename T, typename Operation>
inline T combine(T value, int stride, int lanes, Operation operation) {
  const int span = stride * lanes;
  for (int distance = stride; distance < span && distance < kWarp; distance *= 2) {
    value = operation(value, static_cast<T>(__shfl_xor_sync(~0U, value, distance)));
  }
  if (lanes > 1 && span > kWarp) {
    T* const values = shared_values<T>();
    __syncthreads();  // An earlier call may still be reading.
    values[threadIdx.x] = value;
    __syncthreads();
    const int step = stride > kWarp ? stride : kWarp;
    if ((threadIdx.x & (span - 1)) < stride) {
      for (int distance = step; distance < span; distance += step) {
        value = operation(value, values[threadIdx.x + distance]);
      }
    }
  }
  return value;
}

/// Whether all the others of so many blocks have come here with this ticket, which is then zero again. What they wrote
/// before that can be read `from_other_block`. Every thread of the block must call it.
inline bool is_last_block(int32_t* ticket, uint32_t blocks) {
  bool& is_last = *shared_values<bool>();
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicInc(reinterpret_cast<uint32_t*>(ticket), blocks - 1) == blocks - 1;
  __threadfence();
  __syncthreads();
  return is_last;
}

/// Not through this processor's own cache.
template <typename T>
inline T from_other_block(const volatile T* address) {
  return *address;
}

/// A dense array, as lines along one axis.
struct Lines {
  int64_t start_of(int64_t line) const { return (line / step * length * step) + (line % step); }
  int64_t place_of(int64_t element) const { return element / step % length; }

  int64_t count;
  Size length, step;
};

/// So many neighbouring threads search each part of a line. If it has several parts, each has a block, and the last to
/// finish compares what all have `found`.
template <bool kGreatest, typename T>
inline void arg_extreme(int64_t thread, const T* x, int64_t* places, int64_t* found, int32_t* tickets, Lines lines,
                        Size lanes, Size parts) {
  const int64_t group = thread / lanes;
  const int64_t lane = thread % lanes;
  // Threads past the end repeat the last line, since all must reach the barriers.
  const int64_t line = lesser(group / parts, lines.count - 1);
  const T* values = x + lines.start_of(line);
  const auto better = [&](int64_t a, int64_t b) {
    const int64_t first = lesser(a, b);
    const int64_t second = a + b - first;
    const T held = values[first * lines.step];
    const T other = values[second * lines.step];
    return held == held && (other != other || (kGreatest ? other > held : other < held)) ? second : first;
  };
  int64_t best = 0;
  for (int64_t place = (group % parts * lanes) + lane; place < lines.length; place += lanes.value * parts) {
    best = better(best, place);
  }
  best = combine(best, 1, lanes, better);
  if (parts.value > 1) {
    if (lane == 0) found[group] = best;
    if (!is_last_block(tickets + line, parts)) return;
    for (int64_t part = lane; part < parts; part += lanes) {
      best = better(best, from_other_block(found + (line * parts) + part));
    }
    best = combine(best, 1, lanes, better);
  }
  if (lane == 0 && group / parts == line) places[line] = best;
}

/// With a thread for each line.
template <bool kMultiplies, typename T>
inline void cumulate(int64_t line, const T* x, T* y, Lines lines) {
  const int64_t start = lines.start_of(line);
  Wide<T> total = kMultiplies ? 1 : 0;
  for (int64_t i = 0; i < lines.length; ++i) {
    const Wide<T> value = x[start + (i * lines.step)];
    total = kMultiplies ? total * value : total + value;
    y[start + (i * lines.step)] = static_cast<T>(total);
  }
}

/// The sums of what the earlier threads of a block bring, and of what all do. Every thread must make one.
template <typename T>
struct BlockSums {
  explicit BlockSums(T own) {
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const T other = __shfl_xor_sync(~0U, own, distance);
      if ((threadIdx.x & distance) != 0) earlier += other;
      own += other;
    }
    T* const of_warps = shared_values<T>();
    __syncthreads();
    if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = own;
    __syncthreads();
    for (uint32_t warp = 0; warp < kBlockThreads / kWarp; ++warp) {
      if (warp == threadIdx.x / kWarp) earlier += all;
      all += of_warps[warp];
    }
  }

  T earlier = 0, all = 0;
};

/// With a block for each piece of each line. If there are several, a first launch gives only their totals.
template <typename T>
inline void cumulate_pieces(int64_t thread, const T* x, T* y, int64_t* room, Lines lines, Size pieces, int64_t piece,
                            bool gives_totals) {
  constexpr int kEach = 4;
  const int64_t number = thread / kBlockThreads % pieces;
  Wide<T>* const totals = reinterpret_cast<Wide<T>*>(room) + (thread / kBlockThreads) - number;
  const int64_t start = lines.start_of(thread / kBlockThreads / pieces);
  const int64_t end = lesser((number + 1) * piece, lines.length);
  Wide<T> total = 0;
  if (gives_totals) {
    for (int64_t i = (number * piece) + threadIdx.x; i < end; i += kBlockThreads) total += x[start + (i * lines.step)];
  } else {
    for (int64_t earlier = threadIdx.x; earlier < number; earlier += kBlockThreads) total += totals[earlier];
  }
  total = BlockSums<Wide<T>>(total).all;
  if (gives_totals && threadIdx.x == 0) totals[number] = total;
  for (int64_t tile = number * piece; tile < end && !gives_totals; tile += kEach * kBlockThreads) {
    const int64_t first = tile + (kEach * threadIdx.x);
    Wide<T> running[kEach];
    Wide<T> own = 0;
    for (int i = 0; i < kEach; ++i) running[i] = own += first + i < end ? x[start + ((first + i) * lines.step)] : T{0};
    const BlockSums<Wide<T>> sums(own);
    for (int i = 0; i < kEach; ++i) {
      if (first + i < end) y[start + ((first + i) * lines.step)] = static_cast<T>(total + sums.earlier + running[i]);
    }
    total += sums.all;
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
inline void sort_runs(int64_t i, const T* x, int64_t* order, Lines lines, bool descending, Size width) {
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
                       Size width) {
  const int64_t place = lines.place_of(i);
  const int64_t start = i - (place * lines.step);
  const int64_t other = ((place / width) ^ 1) * width;
  const int64_t earlier = partition_point(lesser(width, lines.length - other), [&](int64_t entry) {
    return sorts_before(x + start, lines.step, descending, runs[start + ((other + entry) * lines.step)], runs[i]);
  });
  const int64_t rank = (place / width / 2 * 2 * width) + (place % width) + earlier;
  order[start + (rank * lines.step)] = runs[i];
}

/// One kernel for both, so that a longer line needs no other.
template <typename T>
inline void sort_step(int64_t i, const T* x, const int64_t* runs, int64_t* order, Lines lines, bool descending,
                      Size width, bool merges) {
  merges ? merge_runs(i, x, runs, order, lines, descending, width) : sort_runs(i, x, order, lines, descending, width);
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
