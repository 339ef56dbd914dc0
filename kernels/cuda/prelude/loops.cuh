// For a loop that one block runs whole. Every thread of the block must call each of these.

inline void copy_words(void* to, const void* from, int64_t count) {
  for (int64_t i = threadIdx.x; i < count; i += kBlockThreads) {
    static_cast<int64_t*>(to)[i] = static_cast<const int64_t*>(from)[i];
  }
}

/// After this, the memory may be written again.
template <typename T>
inline T read_together(T value) {
  __syncthreads();
  return value;
}

/// Asks for the slice of a later step, since a step of a small loop is over sooner than a load from memory. It stays
/// between the starts of two slices, so within their array.
inline void prefetch_step(const char* slice, int64_t step_bytes, int64_t steps_left) {
  constexpr int kAhead = 2;
  constexpr int kLineBytes = 128;
  const int64_t offset = int64_t{threadIdx.x} * kLineBytes;
  if (steps_left <= kAhead + 1 || offset >= (step_bytes < 0 ? -step_bytes : step_bytes)) return;
  [[maybe_unused]] const char* const line = slice + (kAhead * step_bytes) + offset;
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.L1 [%0];" : : "l"(line));
#endif
}
