// What the solves and the factorisations share. Each works on a stack of dense matrices, which are its members.

using refluent::kernels::cuda::MatrixFault;

struct Stack {
  int64_t members, rows, columns;
};

template <typename T>
struct Matrix {
  T& operator()(int64_t row, int64_t column) const { return elements[(row * columns) + column]; }

  T* elements;
  int64_t rows, columns;
};

template <typename T>
inline Matrix<T> member_of(T* stack, int64_t member, int64_t rows, int64_t columns) {
  return {stack + (member * rows * columns), rows, columns};
}

template <typename T>
inline bool is_finite(T x) {
  return x - x == 0;
}

/// An element of (a + a^T) / 2, for a row that is not above the column. A symmetric matrix keeps its bits.
template <typename T>
inline T symmetric_part(Matrix<const T> a, int64_t row, int64_t column) {
  return a(row, column) + ((a(column, row) - a(row, column)) / 2);
}

/// The threads that work on one member: a lone one, or a whole block. Unrolled, its loops would take seconds to
/// compile.
template <int kLanes>
struct Team {
  explicit Team(int64_t thread) : member(thread / kLanes), lane(thread % kLanes) {}

  void meet() const {
    if constexpr (kLanes > 1) __syncthreads();
  }

  /// Shares out the places, and then meets.
  template <typename Visit>
  void for_each(int64_t begin, int64_t end, Visit visit) const {
#pragma unroll 1
    for (int64_t place = begin + lane; place < end; place += kLanes) visit(place);
    meet();
  }

  template <typename Visit>
  void for_each_element(int64_t rows, int64_t columns, Visit visit) const {
    for_each(0, rows * columns, [&](int64_t place) { visit(place / columns, place % columns); });
  }

  /// Gives every thread the combination of `term(place)` over the places, for which `start` must be neutral.
  template <typename T, typename Term, typename Operation>
  T reduce(int64_t begin, int64_t end, T start, Term term, Operation operation) const {
    T own = start;
#pragma unroll 1
    for (int64_t place = begin + lane; place < end; place += kLanes) own = operation(own, term(place));
    if constexpr (kLanes > 1) {
      __shared__ T result;
      own = combine(own, 1, kLanes, operation);
      meet();
      if (lane == 0) result = own;
      meet();
      own = result;
    }
    return own;
  }

  /// The first place that passes a test, or `end`.
  template <typename Test>
  int64_t find(int64_t end, Test test) const {
    return reduce(
        0, end, end, [&](int64_t place) { return test(place) ? place : end; },
        [](int64_t a, int64_t b) { return lesser(a, b); });
  }

  int64_t member, lane;
};

/// Each member's first fault. One thread of a member keeps it, and `report_first_fault` reads those of a stack.
struct Faults {
  void clear(int64_t member) const { kept[2 * member] = 0; }

  void note(int64_t member, MatrixFault fault, int64_t detail = 0) const {
    if (kept[2 * member] != 0) return;
    kept[2 * member] = static_cast<int64_t>(fault);
    kept[(2 * member) + 1] = detail;
    if (stack.members == 1) report(member);
  }

  void report(int64_t member) const {
    if (!failure.claim()) return;
    failure.describe(member, stack.members);
    failure.report[3] = kept[2 * member];
    failure.report[4] = kept[(2 * member) + 1];
    failure.report[5] = stack.rows;
  }

  int64_t* kept;
  Stack stack;
  Failure failure;
};

template <int kLanes>
inline void report_first_fault(int64_t thread, int64_t* kept, Stack stack, Failure failure) {
  const int64_t member = Team<kLanes>(thread).find(stack.members, [&](int64_t place) { return kept[2 * place] != 0; });
  if (thread == 0 && member < stack.members) Faults{kept, stack, failure}.report(member);
}
