// QR by Householder's reflections, and eigenvalues and singular values by Jacobi's rotations. A team does all of a
// member, in float64, with the signs that kernels/lapack gives.

using Work = Matrix<double>;

constexpr double kRounding = 0x1p-53;
// Some ten are usual, since the last few converge quadratically.
constexpr int kMostSweeps = 100;

/// A member's scratch memory.
struct Room {
  Work take(int64_t rows, int64_t columns) {
    next += rows * columns;
    return {next - (rows * columns), rows, columns};
  }

  double* next;
};

template <typename Threads>
inline void make_identity(const Threads& team, Work a) {
  team.for_each_element(a.rows, a.columns, [&](int64_t i, int64_t j) { a(i, j) = i == j ? 1 : 0; });
}

template <typename Threads, typename Element>
inline double peak_of(const Threads& team, int64_t begin, int64_t end, Element element) {
  return team.reduce(
      begin, end, 0.0, [&](int64_t i) { return fabs(element(i)); },
      [](double a, double b) { return op_maximum(a, b); });
}

/// It overflows only if the norm does.
template <typename Threads, typename Element>
inline double norm_of(const Threads& team, int64_t begin, int64_t end, Element element) {
  const double peak = peak_of(team, begin, end, element);
  if (peak == 0) return 0;
  const auto square = [&](int64_t i) { return (element(i) / peak) * (element(i) / peak); };
  return peak * sqrt(team.reduce(begin, end, 0.0, square, [](double a, double b) { return a + b; }));
}

/// Reflections, each of which is kept below the diagonal in the column that it has cleared.
struct Reflections {
  /// Leaves r on the diagonal of `packed`, and above it.
  template <typename Threads>
  void find(const Threads& team) const {
    for (int64_t step = 0; step < scales.columns; ++step) {
      const double head = packed(step, step);
      const double tail = norm_of(team, step + 1, packed.rows, [&](int64_t i) { return packed(i, step); });
      const double whole = norm_of(Team<1>(0), 0, 2, [&](int64_t i) { return i == 0 ? head : tail; });
      const double diagonal = tail == 0 ? head : -copysign(whole, head);
      if (team.lane == 0) scales(0, step) = tail == 0 ? 0 : (diagonal - head) / diagonal;
      team.for_each(step, tail == 0 ? step : packed.rows,
                    [&](int64_t i) { packed(i, step) = i == step ? diagonal : packed(i, step) / (head - diagonal); });
      team.for_each(step + 1, packed.columns, [&](int64_t column) { apply(step, packed, column); });
    }
  }

  void apply(int64_t step, Work a, int64_t column) const {
    if (scales(0, step) == 0) return;
    double along = a(step, column);
    for (int64_t i = step + 1; i < a.rows; ++i) along += packed(i, step) * a(i, column);
    along *= scales(0, step);
    a(step, column) -= along;
    for (int64_t i = step + 1; i < a.rows; ++i) a(i, column) -= along * packed(i, step);
  }

  template <typename Threads>
  void multiply_out(const Threads& team, Work q) const {
    make_identity(team, q);
    team.for_each(0, q.columns, [&](int64_t column) {
      for (int64_t step = lesser(column + 1, scales.columns); step-- > 0;) apply(step, q, column);
    });
  }

  Work packed, scales;
};

template <int kLanes, typename T>
inline void factor_qr(int64_t thread, const T* given, T* qs, T* rs, double* scratch, Stack stack, int64_t inner,
                      int64_t room_size) {
  const Team<kLanes> team(thread);
  Room room{scratch + (team.member * room_size)};
  const Work a = room.take(stack.rows, stack.columns);
  const Reflections reflections{a, room.take(1, lesser(a.rows, a.columns))};
  const Work q = room.take(a.rows, inner);
  team.for_each(0, a.rows * a.columns,
                [&](int64_t i) { a.elements[i] = given[(team.member * a.rows * a.columns) + i]; });
  reflections.find(team);
  reflections.multiply_out(team, q);
  team.for_each_element(a.rows, inner, [&](int64_t i, int64_t j) {
    member_of(qs, team.member, a.rows, inner)(i, j) = static_cast<T>(q(i, j));
  });
  team.for_each_element(inner, a.columns, [&](int64_t i, int64_t j) {
    member_of(rs, team.member, inner, a.columns)(i, j) = static_cast<T>(i <= j ? a(i, j) : 0);
  });
}

/// A tournament: in each round every column has one partner, or with an odd count one of them has none, and in all the
/// rounds each pair meets once. So the rotations of a round can go on at the same time.
struct Pairings {
  struct Pair {
    int64_t first, second;  // The second may be one past the last column.
  };

  int64_t pairs() const { return (count + 1) / 2; }
  int64_t rounds() const { return (2 * pairs()) - 1; }
  Pair at(int64_t round, int64_t pair) const {
    return {(round + pair) % rounds(), pair == 0 ? rounds() : (round + rounds() - pair) % rounds()};
  }

  int64_t count;
};

struct Rotation {
  /// The smaller of those that make a symmetric 2 x 2 matrix diagonal.
  static double tangent_for(double first, double second, double between) {
    const double ratio = (second - first) / (2 * between);
    return copysign(1.0, ratio) / (fabs(ratio) + sqrt((ratio * ratio) + 1));
  }

  explicit Rotation(double tangent) : cosine(1 / sqrt((tangent * tangent) + 1)), sine(tangent * cosine) {}

  void turn(double& x, double& y) const {
    const double held = x;
    x = (cosine * held) - (sine * y);
    y = (sine * held) + (cosine * y);
  }

  double cosine, sine;
};

/// A matrix times a power of two that keeps its fourth powers in range.
struct Scaled {
  template <typename Threads>
  Scaled(const Threads& team, Work a)
      : peak(peak_of(team, 0, a.rows * a.columns, [&](int64_t i) { return a.elements[i]; })) {
    if (!is_finite(peak)) return;
    for (; peak > 0x1p128; peak *= 0x1p-64) scale *= 0x1p-64;
    for (; peak > 0 && peak < 0x1p-128; peak *= 0x1p64) scale *= 0x1p64;
    team.for_each(0, a.rows * a.columns, [&](int64_t i) { a.elements[i] *= scale; });
  }

  double peak, scale = 1;
};

/// Calls `play(round)`, which says whether this thread has turned anything, until a whole sweep turns nothing.
template <typename Threads, typename Play>
inline void converge(const Threads& team, const Faults& faults, const Scaled& scaled, Pairings pairings, Play play) {
  bool has_turned = is_finite(scaled.peak);
  for (int sweep = 0; sweep < kMostSweeps && has_turned; ++sweep) {
    bool own = false;
    for (int64_t round = 0; round < pairings.rounds(); ++round) own |= play(round);
    has_turned = team.reduce(0, 0, own ? 1 : 0, [](int64_t) { return 0; }, [](int a, int b) { return a | b; }) != 0;
  }
  if (team.lane != 0) return;
  faults.clear(team.member);
  if (!is_finite(scaled.peak)) faults.note(team.member, MatrixFault::kNotFinite);
  if (has_turned) faults.note(team.member, MatrixFault::kNotConverged);
}

/// The place of one value in the ascending order of all.
template <typename Value>
inline int64_t rank_of(int64_t own, int64_t count, Value value) {
  int64_t rank = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (i < own ? !precedes(value(own), value(i)) : precedes(value(i), value(own))) ++rank;
  }
  return rank;
}

/// 1 or -1, whichever makes the first large element of a column positive.
inline double sign_of_column(Work a, int64_t column) {
  constexpr double kLarge = 0.739;
  const double peak = peak_of(Team<1>(0), 0, a.rows, [&](int64_t i) { return a(i, column); });
  const int64_t first = Team<1>(0).find(a.rows, [&](int64_t i) { return fabs(a(i, column)) > kLarge * peak; });
  return first < a.rows && a(first, column) < 0 ? -1 : 1;
}

/// Turns the 2 x 2 block where two pairs cross, from both sides, and keeps the matrix symmetric.
inline void turn_block(Work a, Pairings::Pair rows, Pairings::Pair columns, double row_tangent, double column_tangent) {
  if (rows.first == columns.first) {
    const double change = row_tangent * a(rows.first, rows.second);
    a(rows.first, rows.first) -= change;
    a(rows.second, rows.second) += change;
    a(rows.first, rows.second) = a(rows.second, rows.first) = 0;
    return;
  }
  const auto visit = [&](auto function) {
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t i = corner / 2 == 0 ? rows.first : rows.second;
      const int64_t j = corner % 2 == 0 ? columns.first : columns.second;
      if (i < a.rows && j < a.rows) function(corner, i, j);
    }
  };
  double block[4] = {};
  visit([&](int corner, int64_t i, int64_t j) { block[corner] = a(i, j); });
  const Rotation left(row_tangent);
  const Rotation right(column_tangent);
  left.turn(block[0], block[2]);
  left.turn(block[1], block[3]);
  right.turn(block[0], block[1]);
  right.turn(block[2], block[3]);
  visit([&](int corner, int64_t i, int64_t j) { a(i, j) = a(j, i) = block[corner]; });
}

template <int kLanes, typename T>
inline void factor_eigh(int64_t thread, const T* given, T* values, T* all_vectors, double* scratch, int64_t* kept,
                        Stack stack, bool has_vectors, int64_t room_size, Failure failure) {
  const Team<kLanes> team(thread);
  const int64_t side = stack.rows;
  const Pairings pairings{side};
  Room room{scratch + (team.member * room_size)};
  const Work a = room.take(side, side);
  const Work vectors = room.take(has_vectors ? side : 0, side);
  const Work tangents = room.take(1, pairings.pairs());
  team.for_each_element(side, side, [&](int64_t i, int64_t j) {
    a(i, j) = symmetric_part(member_of(given, team.member, side, side), i + j - lesser(i, j), lesser(i, j));
  });
  make_identity(team, vectors);
  const Scaled scaled(team, a);

  converge(team, {kept, stack, failure}, scaled, pairings, [&](int64_t round) {
    bool turns = false;
    team.for_each(0, pairings.pairs(), [&](int64_t pair) {
      const auto [p, q] = pairings.at(round, pair);
      const bool is_large =
          q < side && fabs(a(p, q)) > kRounding * op_maximum(sqrt(fabs(a(p, p) * a(q, q))), kRounding * scaled.peak);
      tangents(0, pair) = is_large ? Rotation::tangent_for(a(p, p), a(q, q), a(p, q)) : 0;
      turns |= is_large;
    });
    team.for_each_element(pairings.pairs() + vectors.rows, pairings.pairs(), [&](int64_t i, int64_t pair) {
      const Pairings::Pair columns = pairings.at(round, pair);
      const double tangent = tangents(0, pair);
      if (const int64_t row = i - pairings.pairs(); row >= 0) {
        if (tangent != 0) Rotation(tangent).turn(vectors(row, columns.first), vectors(row, columns.second));
      } else if (i <= pair && (tangent != 0 || tangents(0, i) != 0)) {
        turn_block(a, pairings.at(round, i), columns, tangents(0, i), tangent);
      }
    });
    return turns;
  });

  team.for_each(0, side, [&](int64_t column) {
    const int64_t rank = rank_of(column, side, [&](int64_t i) { return a(i, i); });
    values[(team.member * side) + rank] = static_cast<T>(a(column, column) / scaled.scale);
    const double sign = sign_of_column(vectors, column);
    for (int64_t i = 0; i < vectors.rows; ++i)
      member_of(all_vectors, team.member, side, side)(i, rank) = static_cast<T>((sign * vectors(i, column)) + 0);
  });
}

/// It turns the columns of the matrix or of its transpose, whichever is tall, until they are orthogonal. Their lengths
/// are then the values. QR makes them unit vectors, and so also finds those of zero values and those that complete a
/// basis. `inner` is how many such long vectors are wanted.
template <int kLanes, typename T>
inline void factor_svd(int64_t thread, const T* given, T* values, T* us, T* vhs, double* scratch, int64_t* kept,
                       Stack stack, bool has_vectors, int64_t inner, int64_t room_size, Failure failure) {
  const Team<kLanes> team(thread);
  const bool is_tall = stack.rows >= stack.columns;
  const int64_t count = lesser(stack.rows, stack.columns);
  const int64_t length = stack.rows + stack.columns - count;
  const Pairings pairings{count};
  Room room{scratch + (team.member * room_size)};
  const Work a = room.take(length, count);
  const Work turns = room.take(has_vectors ? count : 0, count);
  const Work lengths = room.take(1, count);
  const Matrix<const T> matrix = member_of(given, team.member, stack.rows, stack.columns);
  team.for_each_element(length, count, [&](int64_t i, int64_t j) { a(i, j) = is_tall ? matrix(i, j) : matrix(j, i); });
  make_identity(team, turns);
  const Scaled scaled(team, a);

  // A column of rounding errors may point along another however short it gets.
  const double negligible = 0x1p-200 * scaled.peak * scaled.peak;
  const double tolerance = 2 * kRounding * sqrt(static_cast<double>(length));
  converge(team, {kept, stack, failure}, scaled, pairings, [&](int64_t round) {
    bool has_turned = false;
    team.for_each(0, pairings.pairs(), [&](int64_t pair) {
      const auto [p, q] = pairings.at(round, pair);
      double first = 0, second = 0, between = 0;
      for (int64_t i = 0; i < length && q < count; ++i) {
        first += a(i, p) * a(i, p);
        second += a(i, q) * a(i, q);
        between += a(i, p) * a(i, q);
      }
      if (op_minimum(first, second) <= negligible || fabs(between) <= tolerance * sqrt(first * second)) return;
      const Rotation rotation(Rotation::tangent_for(first, second, between));
      for (int64_t i = 0; i < length; ++i) rotation.turn(a(i, p), a(i, q));
      for (int64_t i = 0; i < turns.rows; ++i) rotation.turn(turns(i, p), turns(i, q));
      has_turned = true;
    });
    return has_turned;
  });

  team.for_each(0, count, [&](int64_t column) {
    lengths(0, column) = norm_of(Team<1>(0), 0, length, [&](int64_t i) { return a(i, column); });
  });
  const Work sorted = room.take(has_vectors ? length : 0, count);
  const Work shorts = room.take(turns.rows, count);
  team.for_each(0, count, [&](int64_t column) {
    const int64_t rank = rank_of(column, count, [&](int64_t i) { return -lengths(0, i); });
    values[(team.member * count) + rank] = static_cast<T>(lengths(0, column) / scaled.scale);
    for (int64_t i = 0; i < sorted.rows; ++i) sorted(i, rank) = a(i, column);
    for (int64_t i = 0; i < shorts.rows; ++i) shorts(i, rank) = turns(i, column);
  });
  if (!has_vectors) return;

  const Work longs = room.take(length, inner);
  const Reflections reflections{sorted, lengths};
  reflections.find(team);
  reflections.multiply_out(team, longs);
  const Matrix<T> u = member_of(us, team.member, stack.rows, is_tall ? inner : count);
  const Matrix<T> vh = member_of(vhs, team.member, is_tall ? count : inner, stack.columns);
  team.for_each(0, inner, [&](int64_t column) {
    const bool has_value = column < count;
    const double apart = has_value && sorted(column, column) < 0 ? -1 : 1;  // The signs of the two sides, multiplied.
    const double sign = !has_value ? 1
                        : is_tall  ? sign_of_column(shorts, column) * apart
                                   : sign_of_column(longs, column);
    for (int64_t i = 0; i < length; ++i)
      (is_tall ? u(i, column) : vh(column, i)) = static_cast<T>((sign * longs(i, column)) + 0);
    for (int64_t i = 0; i < count && has_value; ++i)
      (is_tall ? vh(column, i) : u(i, column)) = static_cast<T>((sign * apart * shorts(i, column)) + 0);
  });
}
