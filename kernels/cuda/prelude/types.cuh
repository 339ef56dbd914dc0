// The files of this folder open every generated program, in the order that the BUILD file gives. They include nothing,
// since NVRTC has no standard library, and every function in them is device code.

using int32_t = int;
using int64_t = long long;
using uint32_t = unsigned;
using uint64_t = unsigned long long;

constexpr int kWarp = 32;
constexpr int kBlockThreads = 256;

/// A kernel's one parameter.
template <int kPointers, int kNumbers>
struct Given {
  char* pointers[kPointers];
  int64_t numbers[kNumbers];
};

/// The element whose bits are the last of a number's.
template <typename T>
inline T from_bits(int64_t bits) {
  if constexpr (sizeof(T) == 1) {
    return bits != 0;
  } else if constexpr (sizeof(T) == 2) {
    return __builtin_bit_cast(T, static_cast<unsigned short>(bits));
  } else if constexpr (sizeof(T) == 4) {
    return __builtin_bit_cast(T, static_cast<uint32_t>(bits));
  } else {
    return __builtin_bit_cast(T, bits);
  }
}

/// A number, with what makes it quick to divide by. What is divided must not be negative, nor a uint32 reach 2^31.
struct Size {
  operator int64_t() const { return value; }

  int64_t value, multiplier, shift;
};

inline uint32_t operator/(uint32_t x, Size by) {
  const uint32_t multiplier = static_cast<uint32_t>(static_cast<uint64_t>(by.multiplier) >> 32) + 1;
  return (static_cast<uint32_t>((uint64_t{x} * multiplier) >> 32) + x) >> by.shift;
}
inline uint64_t operator/(uint64_t x, Size by) {
  return (__umul64hi(x, static_cast<uint64_t>(by.multiplier) + 1) + x) >> by.shift;
}
inline int64_t operator/(int64_t x, Size by) { return static_cast<uint64_t>(x) / by; }
inline int64_t operator%(int64_t x, Size by) { return x - (x / by * by.value); }

/// Neighbours that one instruction loads or stores.
template <typename T, int kLength>
struct alignas(sizeof(T) * kLength) Run {
  static bool may_start_at(const T* address) { return reinterpret_cast<uint64_t>(address) % sizeof(Run) == 0; }

  T elements[kLength];
};

// Neither is true of bool, or of a narrow float.
template <typename T>
concept Float = sizeof(T) > 2 && static_cast<T>(0.5) != 0;
template <typename T>
concept Integer = sizeof(T) > 2 && !Float<T>;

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
