// Attention and its gradient, a square tile of scores at a time. A block owns some rows of its result, and goes through
// the tiles that bear on them in order, so no two blocks add to one element. The gradient computes each tile again:
// once for the queries, and once for the keys and the values.

/// One member's matrix. A step is 0 along an axis that is broadcast.
template <typename T>
struct Strided {
  T& operator()(int64_t row, int64_t column) const { return first[(row * row_step) + (column * column_step)]; }

  T* first;
  int64_t row_step, column_step;
};

template <typename T>
inline Strided<T> strided(T* first, int64_t row_step, int64_t column_step) {
  return {first, row_step, column_step};
}

/// Each of a block's 16 x 16 threads holds `kShare` rows of a tile, and every sixteenth column.
constexpr int kTileLanes = 16;
static_assert(kTileLanes * kTileLanes == kBlockThreads);
inline int tile_lane() { return static_cast<int>(threadIdx.x) % kTileLanes; }

/// Combines the values of the threads that hold one row, and gives all of them the result.
template <typename T, typename Operation>
inline T along_tile_row(T value, Operation operation) {
  for (int distance = 1; distance < kTileLanes; distance *= 2)
    value = operation(value, static_cast<T>(__shfl_xor_sync(~0U, value, distance)));
  return value;
}

/// Some rows of a matrix: at most a tile's side.
struct Span {
  int64_t first, count;
};

template <typename T, int kRows, int kColumns>
struct Held {
  template <typename Visit>
  void for_each(Visit visit) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kColumns; ++j) visit(at[i][j], i, j);
    }
  }

  static int row(int i) { return (static_cast<int>(threadIdx.x) / kTileLanes * kRows) + i; }
  static int column(int j) { return (j * kTileLanes) + tile_lane(); }

  T at[kRows][kColumns] = {};
};

/// The products of a block, in `T`. Every thread of it must take part.
template <typename T, int kShare>
struct Tiles {
  static constexpr int kSide = kShare * kTileLanes;
  using Tile = Held<T, kShare, kShare>;

  // One more column keeps the threads that go down a column on different banks.
  struct Shared {
    T left[kTileLanes][kSide + 1], right[kTileLanes][kSide + 1], tile[kSide][kSide + 1];
    bool flag;
  };
  static Shared& shared() {
    __shared__ Shared all;
    return all;
  }

  static Span span(int64_t first, int64_t total) { return {first, lesser(kSide, total - first)}; }

  static bool any(bool own) {
    __syncthreads();
    if (threadIdx.x == 0) shared().flag = false;
    __syncthreads();
    if (own) shared().flag = true;
    __syncthreads();
    return shared().flag;
  }

  /// Each of some rows of `a` times each of some rows of `b`. Swapping the two changes no bit.
  static Tile dot_rows(Strided<T> a, Span rows, Strided<T> b, Span columns, int64_t width) {
    Shared& all = shared();
    Tile sums;
    for (int64_t start = 0; start < width; start += kTileLanes) {
      const int64_t along = start + tile_lane();
      __syncthreads();
      for (int i = static_cast<int>(threadIdx.x) / kTileLanes; i < kSide; i += kTileLanes) {
        all.left[tile_lane()][i] = along < width && i < rows.count ? a(rows.first + i, along) : T{0};
        all.right[tile_lane()][i] = along < width && i < columns.count ? b(columns.first + i, along) : T{0};
      }
      __syncthreads();
      const auto depth = static_cast<int>(lesser(kTileLanes, width - start));
      for (int k = 0; k < depth && Tile::row(0) < rows.count; ++k) {
        sums.for_each(
            [&](T& sum, int i, int j) { sum = fma(all.left[k][Tile::row(i)], all.right[k][Tile::column(j)], sum); });
      }
    }
    return sums;
  }

  /// Adds the tile times some rows of `b`, in some of its columns.
  template <int kColumns>
  static void add_product(Held<T, kShare, kColumns>& sums, Tile& tile, Strided<T> b, Span rows, Span columns) {
    Shared& all = shared();
    __syncthreads();
    tile.for_each([&](T& value, int i, int j) { all.tile[Tile::row(i)][Tile::column(j)] = value; });
    __syncthreads();
    for (int k = 0; k < rows.count && tile_lane() < columns.count; ++k) {
      Held<T, 1, kColumns> factors;
      factors.for_each([&](T& factor, int, int j) {
        if (Tile::column(j) < columns.count) factor = b(rows.first + k, columns.first + Tile::column(j));
      });
      sums.for_each([&](T& sum, int i, int j) { sum = fma(all.tile[Tile::row(i)][k], factors.at[0][j], sum); });
    }
  }

  template <int kColumns>
  static void store(Held<T, kShare, kColumns>& sums, Strided<T> to, Span rows, Span columns) {
    sums.for_each([&](T& sum, int i, int j) {
      if (Tile::row(i) < rows.count && Tile::column(j) < columns.count)
        to(rows.first + Tile::row(i), columns.first + Tile::column(j)) = sum;
    });
  }
};

struct AttentionSizes {
  int64_t queries, keys, width, value_width;
};

/// A weight is dropped if its draw is less than the rate, and otherwise scaled.
struct Dropout {
  int64_t key;
  float rate;
  double scale;
};

/// One member of the batch. A block holds `kColumns` sixteens of a result's columns, which are a slab of it.
template <typename T, int kShare, int kColumns, bool kIsMasked, bool kIsCausal, typename Mask>
struct Attention {
  using Block = Tiles<T, kShare>;
  using Tile = typename Block::Tile;
  using Sums = Held<T, kShare, kColumns>;
  static constexpr int kSide = Block::kSide;

  static Span slab_of(int64_t slab, int64_t width) {
    return {slab * kColumns * kTileLanes, lesser(kColumns * kTileLanes, width - (slab * kColumns * kTileLanes))};
  }

  /// A tile's rows are keys if `kByKeys`, and otherwise queries.
  template <bool kByKeys, typename Visit>
  static void for_each_score(Tile& tile, Span rows, Span columns, Visit visit) {
    tile.for_each([&](T& value, int i, int j) {
      if (Tile::row(i) >= rows.count || Tile::column(j) >= columns.count) return;
      const int64_t row = rows.first + Tile::row(i);
      const int64_t column = columns.first + Tile::column(j);
      visit(value, kByKeys ? column : row, kByKeys ? row : column, i, j);
    });
  }

  /// False if the mask hides all of the tile. What is hidden, or lies outside the scores, is minus infinity.
  template <bool kByKeys>
  bool find_scores(Tile& scores, Span rows, Span columns) const {
    constexpr bool kSelects = sizeof(Mask) == 1;
    bool shows = false;
    scores.for_each([](T& term, int, int) { term = lowest<T>(); });
    for_each_score<kByKeys>(scores, rows, columns, [&](T& term, int64_t query, int64_t key, int, int) {
      if (kIsCausal && key > query) return;
      if constexpr (kSelects) {
        term = !kIsMasked || mask(query, key) ? T{0} : lowest<T>();
      } else {
        term = mask(query, key);
      }
      shows |= term != lowest<T>();
    });
    if (kIsMasked && !Block::any(shows)) return false;
    const Tile products =
        Block::dot_rows(kByKeys ? keys : queries, rows, kByKeys ? queries : keys, columns, sizes.width);
    for_each_score<kByKeys>(scores, rows, columns, [&](T& score, int64_t query, int64_t key, int i, int j) {
      if (score != lowest<T>() || !(kSelects || (kIsCausal && key > query))) score += products.at[i][j];
    });
    return true;
  }

  /// The draws are those of a kRandom in the shape of all the scores.
  T dropped(T value, int64_t query, int64_t key) const {
    if (dropout.rate == 0) return value;
    const int64_t place = (((member * sizes.queries) + query) * sizes.keys) + key;
    const bool is_kept = refluent::ir::random_element<float>(dropout.key, place) >= dropout.rate;
    return is_kept ? value * static_cast<T>(dropout.scale) : T{0};
  }

  int64_t keys_seen_by(Span rows) const { return kIsCausal ? lesser(sizes.keys, rows.first + rows.count) : sizes.keys; }

  void forward(int64_t tile, int64_t slab, Strided<T> result, Strided<T> statistics) const {
    const Span rows = Block::span(tile * kSide, sizes.queries);
    const Span part = slab_of(slab, sizes.value_width);
    Sums sums;
    Held<T, kShare, 1> peaks, shifts, totals, factors;
    peaks.for_each([](T& peak, int, int) { peak = lowest<T>(); });
    for (int64_t first = 0; first < keys_seen_by(rows); first += kSide) {
      const Span columns = Block::span(first, keys_seen_by(rows));
      Tile weights;
      if (!find_scores<false>(weights, rows, columns)) continue;
      // All that has been added up so far is scaled to the greatest score so far.
      Held<T, kShare, 1> earlier = peaks;
      weights.for_each([&](T& score, int i, int) { peaks.at[i][0] = op_maximum(peaks.at[i][0], score); });
      peaks.for_each([&](T& peak, int i, int) {
        peak = along_tile_row(peak, [](T a, T b) { return op_maximum(a, b); });
        shifts.at[i][0] = peak == lowest<T>() ? T{0} : peak;
        totals.at[i][0] *= factors.at[i][0] = op_exp(earlier.at[i][0] - shifts.at[i][0]);
      });
      sums.for_each([&](T& sum, int i, int) { sum *= factors.at[i][0]; });
      weights.for_each([&](T& score, int i, int) { totals.at[i][0] += score = op_exp(score - shifts.at[i][0]); });
      for_each_score<false>(weights, rows, columns, [&](T& weight, int64_t query, int64_t key, int, int) {
        weight = dropped(weight, query, key);
      });
      Block::add_product(sums, weights, values, columns, part);
    }
    totals.for_each([&](T& own, int i, int) {
      const T total = along_tile_row(own, [](T a, T b) { return a + b; });
      factors.at[i][0] = kIsMasked && total == 0 ? T{0} : 1 / total;
      if (slab > 0 || tile_lane() > 0 || Tile::row(i) >= rows.count) return;
      statistics(rows.first + Tile::row(i), 0) = kIsMasked ? shifts.at[i][0] : peaks.at[i][0];
      statistics(rows.first + Tile::row(i), 1) = factors.at[i][0];
    });
    sums.for_each([&](T& sum, int i, int) { sum *= factors.at[i][0]; });
    Block::store(sums, result, rows, part);
  }

  /// Gives the gradient of the keys and that of the values if `kByKeys`, and otherwise only that of the queries.
  /// `means` has, for each query, the mean of its weights' gradients under those weights.
  template <bool kByKeys>
  void backward(int64_t tile, int64_t slab, Strided<T> gradient, Strided<T> statistics, const T* means,
                Strided<T> of_own, Strided<T> of_values) const {
    const Span rows = Block::span(tile * kSide, kByKeys ? sizes.keys : sizes.queries);
    const Span part = slab_of(slab, sizes.width);
    const Span value_part = slab_of(slab, sizes.value_width);
    const int64_t end = kByKeys ? sizes.queries : keys_seen_by(rows);
    Sums sums, value_sums;
    for (int64_t first = kByKeys && kIsCausal ? rows.first : 0; first < end; first += kSide) {
      const Span columns = Block::span(first, end);
      Tile weights;
      if (!find_scores<kByKeys>(weights, rows, columns)) continue;
      Tile slopes =
          Block::dot_rows(kByKeys ? values : gradient, rows, kByKeys ? gradient : values, columns, sizes.value_width);
      for_each_score<kByKeys>(weights, rows, columns, [&](T& score, int64_t query, int64_t key, int i, int j) {
        const T weight = op_exp(score - statistics(query, 0)) * statistics(query, 1);
        slopes.at[i][j] = weight * (dropped(slopes.at[i][j], query, key) - means[(member * sizes.queries) + query]);
        score = dropped(weight, query, key);
      });
      Block::add_product(sums, slopes, kByKeys ? queries : keys, columns, part);
      if constexpr (kByKeys) Block::add_product(value_sums, weights, gradient, columns, value_part);
    }
    Block::store(sums, of_own, rows, part);
    if constexpr (kByKeys) Block::store(value_sums, of_values, rows, value_part);
  }

  /// The `means` of a tile of queries.
  void find_means(int64_t tile, Strided<T> gradient, Strided<T> result, T* means) const {
    const Span rows = Block::span(tile * kSide, sizes.queries);
    Held<T, kShare, 1>().for_each([&](T& own, int i, int) {
      const int64_t query = rows.first + Tile::row(i);
      for (int64_t j = tile_lane(); j < sizes.value_width && query < sizes.queries; j += kTileLanes)
        own = fma(gradient(query, j), result(query, j), own);
      own = along_tile_row(own, [](T a, T b) { return a + b; });
      if (tile_lane() == 0 && query < sizes.queries) means[(member * sizes.queries) + query] = own;
    });
  }

  int64_t member;
  AttentionSizes sizes;
  Strided<T> queries, keys, values;
  Strided<Mask> mask;  // Without one, it is of bools and never read.
  Dropout dropout;
};
