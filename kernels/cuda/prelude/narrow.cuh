// bfloat16 and float16, which kernels only move and convert. They round as base/type.h's do.

/// Rounding this again, to a narrow type, gives what rounding `x` itself would: its last bit is set if any was lost.
inline float rounded_to_odd(double x) {
  const auto nearest = static_cast<float>(x);
  if (nearest == x || x != x) return nearest;
  return op_bitcast<float>((op_bitcast<uint32_t>(nearest) - (fabs(nearest) > fabs(x) ? 1 : 0)) | 1U);
}

/// Drops so many of the last bits, and rounds a half to the even neighbour.
inline uint32_t shortened(uint32_t bits, int dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1U)) >> dropped;
}

template <int kExponentBits>
struct NarrowFloat {
  static constexpr int kDropped = 8 + kExponentBits;
  static constexpr uint32_t kInfinity = ((1U << kExponentBits) - 1) << (15 - kExponentBits);

  NarrowFloat() = default;
  explicit NarrowFloat(double x) : NarrowFloat(rounded_to_odd(x)) {}
  explicit NarrowFloat(float x) {
    const auto all = op_bitcast<uint32_t>(x);
    uint32_t magnitude = shortened(all & 0x7FFFFFFFU, kDropped);
    if constexpr (kExponentBits == 5) {
      // The spacing of floats above a half is that of float16's subnormal numbers.
      const uint32_t subnormal = op_bitcast<uint32_t>(fabs(x) + 0.5F) - op_bitcast<uint32_t>(0.5F);
      magnitude = fabs(x) < 0x1p-14F ? subnormal : fabs(x) < 0x1p16F ? magnitude - (112U << 10) : kInfinity;
    }
    bits = (x != x ? kInfinity | (1U << (14 - kExponentBits)) : magnitude) | ((all >> 16) & 0x8000U);
  }

  explicit operator float() const {
    if constexpr (kExponentBits == 8) {
      return op_bitcast<float>(uint32_t{bits} << 16);
    } else {
      const uint32_t shifted = ((bits & 0x7FFFU) << kDropped) | ((bits & 0x8000U) << 16);
      return (bits & kInfinity) == kInfinity ? op_bitcast<float>(shifted | 0x7F800000U)
                                             : op_bitcast<float>(shifted) * 0x1p112F;
    }
  }

  unsigned short bits;
};
using BFloat16 = NarrowFloat<8>;
using Float16 = NarrowFloat<5>;
