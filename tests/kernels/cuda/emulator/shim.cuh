// What makes a generated CUDA program a C++ one. It includes nothing, since the program defines its own integer types.

#define __global__
#define __grid_constant__
#define __launch_bounds__(threads)
// One block runs at a time.
#define __shared__ static

// threads.cc defines these.
extern "C" {
struct Index {
  unsigned x;
};
extern Index threadIdx, blockIdx, blockDim;
void __syncthreads();
unsigned long long exchange_in_warp(unsigned mask, unsigned long long bits, int distance);
}

template <typename T>
inline T __shfl_xor_sync(unsigned mask, T value, int distance) {
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = exchange_in_warp(mask, bits, distance);
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}

// A thread gives way only at a barrier or a shuffle, so these are atomic.
inline int atomicCAS(int* place, int expected, int value) {
  const int old = *place;
  if (old == expected) *place = value;
  return old;
}

inline unsigned atomicInc(unsigned* place, unsigned last) {
  const unsigned old = *place;
  *place = old >= last ? 0 : old + 1;
  return old;
}

inline void __threadfence() {}

inline void atomicMax(long long* place, long long value) {
  if (value > *place) *place = value;
}

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
extern "C" double fma(double, double, double);
inline bool signbit(double x) { return __builtin_signbit(x); }

#define UNARY(name)               \
  extern "C" double name(double); \
  inline float name(float x) { return __builtin_##name##f(x); }
#define BINARY(name)                      \
  extern "C" double name(double, double); \
  inline float name(float a, float b) { return __builtin_##name##f(a, b); }

// clang-format off
UNARY(fabs) UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(sqrt) UNARY(erf) UNARY(erfc) UNARY(lgamma)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc)
BINARY(pow) BINARY(atan2) BINARY(nextafter) BINARY(fmod) BINARY(copysign)
    // clang-format on
