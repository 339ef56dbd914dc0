// A block's threads, as coroutines. Each warp runs as far as it can before the next starts, which shows up a missing
// barrier.
#include "tests/kernels/cuda/emulator/threads.h"

#include <ucontext.h>

#include <algorithm>
#include <csetjmp>
#include <cstdlib>

#include "tests/kernels/cuda/emulator/machine.h"

// shim.cuh declares these.
extern "C" {
unsigned threadIdx, blockIdx, blockDim;
}

namespace emulator {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;
constexpr size_t kStackBytes = size_t{128} << 10U;

enum class State { kReady, kAtShuffle, kAtBarrier, kDone };

// swapcontext makes a system call at each switch, so contexts only start the threads.
struct Thread {
  std::jmp_buf place;
  void* stack;
  State state;
  int distance;
  unsigned long long offered, received;
};

Thread all_threads[kMostThreads];
std::jmp_buf scheduler;
const std::function<void()>* running = nullptr;

void give_way(State state) {
  all_threads[threadIdx].state = state;
  if (_setjmp(all_threads[threadIdx].place) == 0) _longjmp(scheduler, 1);
}

void serve() {
  while (true) {
    (*running)();
    give_way(State::kDone);
  }
}

void start(Thread& thread) {
  ucontext_t context;
  getcontext(&context);
  thread.stack = std::malloc(kStackBytes);
  context.uc_stack = {.ss_sp = thread.stack, .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&context, serve, 0);
  setcontext(&context);
}

void resume(unsigned number) {
  threadIdx = number;
  if (_setjmp(scheduler) != 0) return;
  if (all_threads[number].stack == nullptr) start(all_threads[number]);
  _longjmp(all_threads[number].place, 1);
}

unsigned in_order(unsigned turn, unsigned count, bool backwards) { return backwards ? count - 1 - turn : turn; }

State run_warp(unsigned first, bool backwards) {
  Thread* const lanes = all_threads + first;
  const unsigned width = std::min(kWarp, blockDim - first);
  do {
    for (unsigned turn = 0; turn < width; ++turn) resume(first + in_order(turn, width, backwards));
    require(width == kWarp || lanes[0].state != State::kAtShuffle, "a shuffle needs a whole warp");
    for (unsigned lane = 0; lane < width; ++lane) {
      require(lanes[lane].state == lanes[0].state, "every thread of a warp must reach a shuffle or a barrier");
      lanes[lane].received = lanes[lane ^ lanes[lane].distance].offered;
    }
  } while (lanes[0].state == State::kAtShuffle);
  return lanes[0].state;
}

}  // namespace

void run_grid(unsigned blocks, unsigned threads, bool backwards, const std::function<void()>& kernel) {
  require(threads <= kMostThreads, "a block may have at most 1024 threads");
  running = &kernel;
  blockDim = threads;
  const unsigned warps = (threads + kWarp - 1) / kWarp;
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx = in_order(block, blocks, backwards);
    for (unsigned done = 0; done < warps;) {
      for (unsigned turn = 0; turn < warps; ++turn)
        done += run_warp(in_order(turn, warps, backwards) * kWarp, backwards) == State::kDone ? 1 : 0;
      require(done == 0 || done == warps, "every warp of a block must reach a barrier");
    }
  }
}

extern "C" void __syncthreads() { give_way(State::kAtBarrier); }  // NOLINT(bugprone-reserved-identifier)

extern "C" unsigned long long exchange_in_warp(unsigned mask, unsigned long long bits, int distance) {
  require(mask == ~0U && static_cast<unsigned>(distance) < kWarp, "a shuffle must be within a whole warp");
  all_threads[threadIdx].offered = bits;
  all_threads[threadIdx].distance = distance;
  give_way(State::kAtShuffle);
  return all_threads[threadIdx].received;
}

}  // namespace emulator
