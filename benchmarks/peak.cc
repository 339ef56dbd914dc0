// Multiplies and adds as fast as one core can, with nothing to load or store. products.py loads this.
#include <array>
#include <cstdint>

namespace {

using Floats [[gnu::vector_size(__BIGGEST_ALIGNMENT__)]] = float;

// Enough independent sums to hide the latency of each, and few enough for the registers.
constexpr int kSums = 12;

}  // namespace

/// Gives the number of floating-point operations. `total` keeps the compiler from leaving them out.
extern "C" int64_t multiply_and_add(int64_t rounds, float* total) {
  const Floats factor = Floats{} + *total;
  std::array<Floats, kSums> sums{};
  for (int i = 0; i < kSums; ++i) sums[i] += static_cast<float>(i);
  for (int64_t round = 0; round < rounds; ++round) {
    for (Floats& sum : sums) sum = (sum * factor) + factor;
  }
  for (const Floats& sum : sums) *total += sum[0];
  return 2 * rounds * kSums * static_cast<int64_t>(sizeof(Floats) / sizeof(float));
}
