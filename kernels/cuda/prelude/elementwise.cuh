// Each elementwise primitive, as `op_` and its name in the op table. graph/op_kind.h says what they do at the edges.

#define FLOAT_FUNCTION(name, function)               \
  template <Float T>                                 \
  inline T op_##name(T x) {                          \
    static_assert(sizeof(function(x)) == sizeof(T)); \
    return function(x);                              \
  }

// clang-format off
FLOAT_FUNCTION(abs, fabs)
FLOAT_FUNCTION(exp, exp)
FLOAT_FUNCTION(expm1, expm1)
FLOAT_FUNCTION(log, log)
FLOAT_FUNCTION(log1p, log1p)
FLOAT_FUNCTION(sqrt, sqrt)
FLOAT_FUNCTION(sin, sin)
FLOAT_FUNCTION(cos, cos)
FLOAT_FUNCTION(tan, tan)
FLOAT_FUNCTION(asin, asin)
FLOAT_FUNCTION(acos, acos)
FLOAT_FUNCTION(atan, atan)
FLOAT_FUNCTION(sinh, sinh)
FLOAT_FUNCTION(cosh, cosh)
FLOAT_FUNCTION(tanh, tanh)
FLOAT_FUNCTION(asinh, asinh)
FLOAT_FUNCTION(acosh, acosh)
FLOAT_FUNCTION(atanh, atanh)
FLOAT_FUNCTION(erf, erf)
FLOAT_FUNCTION(erfc, erfc)
FLOAT_FUNCTION(gammaln, lgamma)
FLOAT_FUNCTION(floor, floor)
FLOAT_FUNCTION(ceil, ceil)
FLOAT_FUNCTION(round, rint)
FLOAT_FUNCTION(trunc, trunc)

template <Float T> inline T op_negative(T x) { return -x; }
template <Float T> inline T op_sign(T x) { return x == 0 || x != x ? fabs(x) : x < 0 ? T{-1} : T{1}; }
template <Float T> inline bool op_signbit(T x) { return signbit(x); }
template <Float T> inline T op_add(T a, T b) { return a + b; }
template <Float T> inline T op_subtract(T a, T b) { return a - b; }
template <Float T> inline T op_multiply(T a, T b) { return a * b; }
template <Float T> inline T op_divide(T a, T b) { return a / b; }
// The exponent is usually a constant, which leaves only one side.
template <Float T> inline T op_pow(T a, T b) { return b == 2 ? a * a : pow(a, b); }
template <Float T> inline T op_atan2(T a, T b) { return atan2(a, b); }
template <Float T> inline T op_nextafter(T a, T b) { return nextafter(a, b); }
template <Float T> inline T op_erfinv(T x) { return refluent::ir::inverse_erf(x); }
template <Float T> inline T op_erfcinv(T x) { return refluent::ir::inverse_erfc(x); }
template <Float T> inline T op_polygamma(T order, T x) { return refluent::ir::polygamma(order, x); }

inline uint64_t wrapping(int64_t x) { return static_cast<uint64_t>(x); }
template <Integer T> inline T op_negative(T x) { return 0 - wrapping(x); }
template <Integer T> inline T op_abs(T x) { return x < 0 ? op_negative(x) : x; }
template <Integer T> inline T op_sign(T x) { return x < 0 ? -1 : x > 0; }
template <Integer T> inline T op_invert(T x) { return ~x; }
template <Integer T> inline T op_add(T a, T b) { return wrapping(a) + wrapping(b); }
template <Integer T> inline T op_subtract(T a, T b) { return wrapping(a) - wrapping(b); }
template <Integer T> inline T op_multiply(T a, T b) { return wrapping(a) * wrapping(b); }
template <Integer T> inline T op_shift_left(T a, T b) { return wrapping(b) < 8 * sizeof(T) ? wrapping(a) << b : 0; }
template <Integer T> inline T op_shift_right(T a, T b) { return a >> (wrapping(b) < 8 * sizeof(T) ? b : (8 * sizeof(T)) - 1); }
inline int64_t op_fold_key(int64_t key, int64_t number) { return refluent::ir::fold_key(key, number); }
inline int64_t op_threefry(int64_t key, int64_t counter) { return refluent::ir::threefry(key, counter); }
template <typename To, typename From> inline To op_bitcast(From x) { return __builtin_bit_cast(To, x); }

inline bool op_invert(bool x) { return !x; }
template <typename T> inline T op_and(T a, T b) { return a & b; }
template <typename T> inline T op_or(T a, T b) { return a | b; }
template <typename T> inline T op_xor(T a, T b) { return a ^ b; }

template <typename T> inline T op_relu(T x) { return x <= 0 ? T{0} : x; }
template <typename T> inline T op_maximum(T a, T b) { return a != a || a > b ? a : b; }
template <typename T> inline T op_minimum(T a, T b) { return a != a || a < b ? a : b; }
template <typename T> inline bool op_equal(T a, T b) { return a == b; }
template <typename T> inline bool op_not_equal(T a, T b) { return a != b; }
template <typename T> inline bool op_less(T a, T b) { return a < b; }
template <typename T> inline bool op_less_equal(T a, T b) { return a <= b; }
template <typename T> inline T op_where(bool condition, T a, T b) { return condition ? a : b; }
// clang-format on

template <typename To, typename From>
inline To op_astype(From x) {
  if constexpr (Float<From> && Integer<To>) {
    if (x != x) return 0;
    if (x >= static_cast<From>(highest<To>())) return highest<To>();
    if (x <= static_cast<From>(lowest<To>())) return lowest<To>();
  }
  return static_cast<To>(x);
}

template <Float T>
inline T op_sigmoid(T x) {
  const T small = exp(-fabs(x));
  return (x < 0 ? small : T{1}) / (1 + small);
}

template <Float T>
inline T op_remainder(T a, T b) {
  const T rest = fmod(a, b);
  return rest == 0 ? copysign(T{0}, b) : (rest < 0) == (b < 0) ? rest : rest + b;
}

// Dividing what the remainder leaves gives nearly a whole number, which agrees with it as floor(a / b) may not.
template <Float T>
inline T op_floor_divide(T a, T b) {
  if (b == 0) return a / b;
  const T rest = fmod(a, b);
  T nearly = (a - rest) / b;
  if (rest != 0 && (rest < 0) != (b < 0)) nearly -= 1;
  return nearly == 0 ? copysign(T{0}, a / b) : floor(nearly) + (nearly - floor(nearly) > T{0.5} ? 1 : 0);
}

template <Integer T>
inline T op_floor_divide(T a, T b) {
  if (b == 0 || b == -1) return op_multiply(a, b);
  return (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

template <Integer T>
inline T op_remainder(T a, T b) {
  return b == 0 ? 0 : op_subtract(a, op_multiply(op_floor_divide(a, b), b));
}

template <Integer T>
inline T op_pow(T base, T exponent) {
  if (exponent < 0) return base != 1 && base != -1 ? 0 : exponent % 2 == 0 ? 1 : base;
  T power = 1;
  for (; exponent != 0; exponent /= 2, base = op_multiply(base, base)) {
    if (exponent % 2 == 1) power = op_multiply(power, base);
  }
  return power;
}

inline void iota(int64_t i, int64_t* numbers) { numbers[i] = i; }

template <typename T>
inline void draw(int64_t i, const int64_t* keys, T* values, Size each) {
  values[i] = refluent::ir::random_element<T>(keys[i / each], i % each);
}

template <typename T>
inline void check(int64_t i, const T* x, const bool* condition, T* y, int64_t count, int64_t conditions,
                  Failure failure) {
  if (i < count) y[i] = x[i];
  if (i < conditions && !condition[i] && failure.claim()) failure.describe();
}
