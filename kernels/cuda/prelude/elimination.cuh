// Cholesky, LU and the solves, by panels. A team eliminates the few columns of a panel, and then a launch with a thread
// for each element takes them out of the rest of the matrix.

struct Panel {
  int64_t first, end;
};

template <int kLanes, typename T>
inline void cholesky_panel(int64_t thread, const T* given, T* factor, int64_t* kept, Stack stack, Panel panel,
                           bool is_lenient, Failure failure) {
  const Team<kLanes> team(thread);
  const Faults faults{kept, stack, failure};
  const bool notes = team.lane == 0 && !is_lenient;
  const int64_t side = stack.rows;
  const Matrix<T> a = member_of(factor, team.member, side, side);
  const T not_a_number = highest<T>() - highest<T>();
  if (panel.first == 0) {
    if (team.lane == 0) faults.clear(team.member);
    team.for_each_element(side, side, [&](int64_t i, int64_t j) {
      a(i, j) = j <= i ? symmetric_part(member_of(given, team.member, side, side), i, j) : T{0};
    });
  }
  for (int64_t step = panel.first; step < panel.end; ++step) {
    const T pivot = a(step, step);
    team.meet();
    if (pivot <= 0 && notes) faults.note(team.member, MatrixFault::kIndefinite, step + 1);
    const T root = pivot > 0 ? sqrt(pivot) : not_a_number;
    team.for_each(step, side, [&](int64_t i) { a(i, step) = i == step ? root : a(i, step) / root; });
    const int64_t next = step + 1;
    team.for_each_element(side - next, panel.end - next, [&](int64_t i, int64_t j) {
      if (j <= i) a(next + i, next + j) -= a(next + i, step) * a(next + j, step);
    });
  }
  if (panel.end < side || team.find(side, [&](int64_t i) { return !is_finite(a(i, i)); }) == side) return;
  if (notes) faults.note(team.member, MatrixFault::kNotFinite);
  team.for_each_element(side, side, [&](int64_t i, int64_t j) { a(i, j) = not_a_number; });
}

template <int kLanes, typename T>
inline void lu_panel(int64_t thread, const T* given, T* factors, int64_t* orders, int64_t* signs, Stack stack,
                     Panel panel) {
  const Team<kLanes> team(thread);
  const Matrix<T> a = member_of(factors, team.member, stack.rows, stack.columns);
  int64_t* const order = orders + (team.member * stack.rows);
  if (panel.first == 0) {
    if (team.lane == 0) signs[team.member] = 1;
    team.for_each(0, a.rows, [&](int64_t i) { order[i] = i; });
    team.for_each(0, a.rows * a.columns, [&](int64_t i) { a.elements[i] = given[(a.elements - factors) + i]; });
  }
  for (int64_t step = panel.first; step < panel.end; ++step) {
    const auto better = [&](int64_t one, int64_t other) {
      const int64_t first = lesser(one, other);
      const int64_t second = one + other - first;
      return precedes(fabs(a(first, step)), fabs(a(second, step))) ? second : first;
    };
    const int64_t chosen = team.reduce(step, a.rows, step, [](int64_t i) { return i; }, better);
    const auto swap = [](auto& one, auto& other) {
      const auto held = one;
      one = other;
      other = held;
    };
    if (chosen != step && team.lane == 0) {
      swap(order[step], order[chosen]);
      signs[team.member] *= -1;
    }
    team.for_each(0, chosen != step ? a.columns : 0, [&](int64_t j) { swap(a(step, j), a(chosen, j)); });
    // Below a pivot of zero there are only zeros, and the factors are whole all the same.
    const int64_t next = step + 1;
    team.for_each(next, a(step, step) != 0 ? a.rows : next, [&](int64_t i) { a(i, step) /= a(step, step); });
    team.for_each_element(a.rows - next, panel.end - next, [&](int64_t i, int64_t j) {
      a(next + i, next + j) -= a(next + i, step) * a(step, next + j);
    });
  }
  team.for_each(panel.end, a.columns, [&](int64_t j) {
    for (int64_t i = panel.first; i < panel.end; ++i) {
      for (int64_t k = panel.first; k < i; ++k) a(i, j) -= a(i, k) * a(k, j);
    }
  });
}

template <bool kIsCholesky, typename T>
inline void eliminate_rest(int64_t thread, T* factors, Stack stack, Panel panel) {
  const int64_t height = stack.rows - panel.end;
  const int64_t width = stack.columns - panel.end;
  const Matrix<T> a = member_of(factors, thread / width / height, stack.rows, stack.columns);
  const int64_t i = panel.end + (thread / width % height);
  const int64_t j = panel.end + (thread % width);
  if (kIsCholesky && j > i) return;
  T total = 0;
  for (int64_t k = panel.first; k < panel.end; ++k) total += a(i, k) * (kIsCholesky ? a(j, k) : a(k, j));
  a(i, j) -= total;
}

/// A solve with one triangle is one sweep, and one with the factors of LU is two. A stack's columns are those of x.
struct Solve {
  bool is_lu, is_upper, is_transposed, is_unit;
};

/// One column of x in one sweep, with the rows so numbered that the triangle is a lower one.
template <typename T>
struct Sweep {
  Sweep(const T* matrices, const int64_t* orders, T* solutions, Stack stack, Solve how, int64_t number, int64_t member,
        int64_t column)
      : matrix(member_of(matrices, member, stack.rows, stack.rows)),
        x(member_of(solutions, member, stack.rows, stack.columns)),
        order(how.is_lu ? orders + (member * stack.rows) : nullptr),
        column(column),
        solve(how) {
    if (!solve.is_lu) return;
    solve.is_upper = (number == 1) != solve.is_transposed;
    solve.is_unit = !solve.is_upper;
  }

  bool has_row(int64_t row) const { return row >= 0 && row < x.rows; }
  int64_t ordered(int64_t row) const { return order != nullptr && has_row(order[row]) ? order[row] : row; }
  int64_t place(int64_t i) const { return solve.is_upper == solve.is_transposed ? i : x.rows - 1 - i; }

  T coefficient(int64_t i, int64_t k) const {
    return solve.is_transposed ? matrix(place(k), place(i)) : matrix(place(i), place(k));
  }
  // A transposed solve puts the rows of its result in order, and a plain one those of its right-hand side.
  T& unknown(int64_t i) const { return x(solve.is_transposed ? ordered(place(i)) : place(i), column); }
  void start_from(Matrix<const T> b) const {
    for (int64_t i = 0; i < x.rows; ++i) unknown(i) = b(solve.is_transposed ? place(i) : ordered(place(i)), column);
  }

  void eliminate(int64_t i, int64_t first, int64_t end) const {
    T total = 0;
    for (int64_t k = first; k < end; ++k) total += coefficient(i, k) * unknown(k);
    unknown(i) -= total;
  }

  Matrix<const T> matrix;
  Matrix<T> x;
  const int64_t* order;
  int64_t column;
  Solve solve;
};

/// A thread for each column of x, or one for a member that has none. It does a panel of each of some sweeps.
template <typename T>
inline void substitute_panel(int64_t thread, const T* matrices, const int64_t* orders, const T* b, T* x, int64_t* kept,
                             Stack stack, Solve solve, Panel sweeps, Panel panel, Failure failure) {
  const int64_t threads = stack.columns > 0 ? stack.columns : 1;
  const int64_t member = thread / threads;
  for (int64_t number = sweeps.first; number < sweeps.end; ++number) {
    const Sweep<T> sweep(matrices, orders, x, stack, solve, number, member, thread % threads);
    const bool starts = number == 0 && panel.first == 0;
    if (starts && sweep.column == 0) {
      const Faults faults{kept, stack, failure};
      faults.clear(member);
      for (int64_t i = 0; solve.is_lu && i < stack.rows; ++i) {
        if (!sweep.has_row(sweep.order[i])) faults.note(member, MatrixFault::kNoSuchRow, sweep.order[i]);
      }
      for (int64_t i = 0; !solve.is_unit && i < stack.rows; ++i) {
        if (sweep.matrix(i, i) == 0) faults.note(member, MatrixFault::kSingular, i);
      }
    }
    if (stack.columns == 0) return;
    if (starts) sweep.start_from(member_of(b, member, stack.rows, stack.columns));
    for (int64_t i = panel.first; i < panel.end; ++i) {
      sweep.eliminate(i, panel.first, i);
      if (!sweep.solve.is_unit) sweep.unknown(i) /= sweep.coefficient(i, i);
    }
  }
}

template <typename T>
inline void substitute_rest(int64_t thread, const T* matrices, const int64_t* orders, T* x, Stack stack, Solve solve,
                            Panel sweeps, Panel panel) {
  const int64_t height = stack.rows - panel.end;
  const int64_t line = thread / stack.columns;
  const Sweep<T> sweep(matrices, orders, x, stack, solve, sweeps.first, line / height, thread % stack.columns);
  sweep.eliminate(panel.end + (line % height), panel.first, panel.end);
}
