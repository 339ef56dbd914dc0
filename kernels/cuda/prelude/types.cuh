// The files of this folder open every generated program, in the order that the BUILD file gives. They include nothing,
// since NVRTC has no standard library, and every function in them is device code.

using int32_t = int;
using int64_t = long long;
using uint32_t = unsigned;
using uint64_t = unsigned long long;

template <typename T>
concept Float = sizeof(T) > 1 && static_cast<T>(0.5) != 0;
template <typename T>
concept Integer = sizeof(T) > 1 && !Float<T>;

/// What sums and products of `T` are kept in. Unsigned integers wrap around, which signed ones need not.
template <typename T>
struct Widened {
  using Type = uint64_t;
};
template <Float T>
struct Widened<T> {
  using Type = double;
};
template <typename T>
using Wide = typename Widened<T>::Type;

template <typename T>
inline T highest() {
  if constexpr (Float<T>) {
    return __int_as_float(0x7f800000);
  } else {
    return static_cast<T>(~0ULL >> (65 - (8 * sizeof(T))));
  }
}

template <typename T>
inline T lowest() {
  if constexpr (Float<T>) {
    return -highest<T>();
  } else if constexpr (Integer<T>) {
    return ~highest<T>();
  } else {
    return false;
  }
}

/// The order of sorting and of argmax, in which NaN is the greatest value.
template <typename T>
inline bool precedes(T a, T b) {
  return a < b || (b != b && a == a);
}

inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

/// How many of the first `count` places pass a test that holds up to some place, and no further.
template <typename Test>
inline int64_t partition_point(int64_t count, Test test) {
  int64_t first = 0;
  while (count > 0) {
    const int64_t half = count / 2;
    if (test(first + half)) {
      first += half + 1;
      count -= half + 1;
    } else {
      count = half;
    }
  }
  return first;
}

inline int64_t thread_number() { return (static_cast<int64_t>(blockIdx.x) * blockDim.x) + threadIdx.x; }

/// How a kernel fails. The first thread to claim the failure describes it, in memory that the host can read.
struct Failure {
  bool claim() const { return atomicCAS(claimed, 0, 1) == 0; }

  void describe(int64_t index = 0, int64_t size = 0) const {
    report[0] = site;
    report[1] = index;
    report[2] = size;
  }

  int32_t* claimed;
  int64_t* report;
  int64_t site;
};
