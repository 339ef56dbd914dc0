#include "base/narrow.h"

#include <bit>
#include <cmath>

namespace refluent {
namespace {

constexpr uint32_t kInfinityBits = 0x7F800000;

// Drops the last bits, and rounds a half to the even neighbour. A fraction that overflows carries into the exponent.
constexpr uint32_t rounded_off(uint32_t bits, uint32_t dropped) {
  return (bits + (1U << (dropped - 1)) - 1 + ((bits >> dropped) & 1U)) >> dropped;
}

// float16 has a lesser bias, and 13 fewer bits of fraction.
constexpr uint32_t kBiasGap = (127U - 15U) << 23U;
constexpr uint32_t kFractionGap = 13;

uint32_t float16_magnitude(uint32_t bits) {
  if (bits > kInfinityBits) return 0x7E00;
  if (bits >= std::bit_cast<uint32_t>(0x1p16F)) return 0x7C00;
  if (bits >= std::bit_cast<uint32_t>(0x1p-14F)) return rounded_off(bits - kBiasGap, kFractionGap);
  // The floats from a half on are spaced as float16's subnormal numbers are.
  return std::bit_cast<uint32_t>(std::bit_cast<float>(bits) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
}

template <int kExponentBits>
uint16_t narrow_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if constexpr (kExponentBits == 8) return std::isnan(value) ? (bits >> 16U) | 0x40U : rounded_off(bits, 16);
  return ((bits >> 16U) & 0x8000U) | float16_magnitude(bits & 0x7FFFFFFFU);
}

template <int kExponentBits>
float wide_value(uint32_t bits) {
  if constexpr (kExponentBits == 8) return std::bit_cast<float>(bits << 16U);
  const uint32_t rest = bits & 0x7FFFU;
  uint32_t magnitude = (rest << kFractionGap) + kBiasGap;
  if (rest >= 0x7C00U) magnitude |= kInfinityBits;
  if (rest < 0x400U) magnitude = std::bit_cast<uint32_t>(static_cast<float>(rest) * 0x1p-24F);
  return std::bit_cast<float>(((bits & 0x8000U) << 16U) | magnitude);
}

// Towards zero, with the last bit set if anything was lost. To round that again is to round only once.
float rounded_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || std::isnan(value)) return nearest;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(nearest) - (std::abs(nearest) > std::abs(value) ? 1 : 0)) | 1U);
}

}  // namespace

template <int kExponentBits>
NarrowFloat<kExponentBits>::NarrowFloat(double value) : bits(narrow_bits<kExponentBits>(rounded_to_odd(value))) {}

template <int kExponentBits>
NarrowFloat<kExponentBits>::operator float() const {
  return wide_value<kExponentBits>(bits);
}

template struct NarrowFloat<8>;
template struct NarrowFloat<5>;

template <int kExponentBits>
void ir::convert_all(const float* from, NarrowFloat<kExponentBits>* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i].bits = narrow_bits<kExponentBits>(from[i]);
}

template <int kExponentBits>
void ir::convert_all(const NarrowFloat<kExponentBits>* from, float* to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = wide_value<kExponentBits>(from[i].bits);
}

template void ir::convert_all(const float*, BFloat16*, int64_t);
template void ir::convert_all(const float*, Float16*, int64_t);
template void ir::convert_all(const BFloat16*, float*, int64_t);
template void ir::convert_all(const Float16*, float*, int64_t);

}  // namespace refluent
