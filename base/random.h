// Random numbers are a pure function of a key and a position, so any device, order or replay gives the same ones.
#pragma once

#include <cstdint>

namespace refluent::ir {

/// SplitMix64's bijective mixing function.
constexpr uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31U);
}

/// The 64 bits at `position` in the stream of `key`.
constexpr uint64_t random_bits(int64_t key, int64_t position) {
  return scramble(static_cast<uint64_t>(key) + ((static_cast<uint64_t>(position) + 1) * 0x9e3779b97f4a7c15ULL));
}

/// kFoldKey. The key is scrambled first, so that the new key is not one of the old key's draws.
constexpr int64_t fold_key(int64_t key, int64_t number) {
  return static_cast<int64_t>(random_bits(static_cast<int64_t>(scramble(~static_cast<uint64_t>(key))), number));
}

/// Element `position` of kRandom, for float, double or int64_t.
template <typename T>
constexpr T random_element(int64_t key, int64_t position) {
  const uint64_t bits = random_bits(key, position);
  if constexpr (static_cast<T>(0.5) == 0) {
    return static_cast<T>(bits >> 1U);
  } else if constexpr (sizeof(T) == 4) {
    return static_cast<T>(bits >> 40U) * 0x1p-24F;
  } else {
    return static_cast<T>(bits >> 11U) * 0x1p-53;
  }
}

}  // namespace refluent::ir
