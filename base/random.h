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

/// By how much Threefry-2x32 rotates in a round, as Salmon et al. give it in "Parallel random numbers" (2011).
constexpr unsigned threefry_rotation(unsigned round) {
  return static_cast<unsigned>(0x18101d11061a0f0dULL >> (8U * (round % 8U))) & 0xffU;
}
inline constexpr unsigned kThreefryRounds = 20;
inline constexpr uint32_t kThreefryParity = 0x1bd11bdaU;

/// kThreefry. Each pair of words has its first in the high half.
constexpr uint64_t threefry(uint64_t key, uint64_t counter) {
  const auto word = [key](unsigned number) {
    const auto high = static_cast<uint32_t>(key >> 32U);
    const auto low = static_cast<uint32_t>(key);
    if (number % 3 == 2) return high ^ low ^ kThreefryParity;
    return number % 3 == 0 ? high : low;
  };
  uint32_t first = static_cast<uint32_t>(counter >> 32U) + word(0);
  uint32_t second = static_cast<uint32_t>(counter) + word(1);
  for (unsigned injection = 1; 4 * injection <= kThreefryRounds; ++injection) {
    for (unsigned round = 4 * (injection - 1); round < 4 * injection; ++round) {
      first += second;
      second = ((second << threefry_rotation(round)) | (second >> (32 - threefry_rotation(round)))) ^ first;
    }
    first += word(injection);
    second += word(injection + 1) + injection;
  }
  return (static_cast<uint64_t>(first) << 32U) | second;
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
