#include "kernels/cpu/thread_pool.h"

#include <hwy/cache_control.h>
#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace refluent::kernels::cpu {
namespace {

using std::chrono::microseconds;

// Handing over a task and its data costs about a microsecond.
constexpr double kLeastTaskCycles = 6e3;
// Further tasks only let a fast thread relieve a slow one, so they must be large enough to cost nothing.
constexpr double kSpareTaskCycles = 15e4;
constexpr double kMostTasksPerThread = 4;

// On shared cores a thread waits out all of this in most of its time slices, so it must be a small part of one.
constexpr microseconds kSpinTime(20);
constexpr microseconds kYieldTime(120);
constexpr int kNeighbours = 4;

thread_local bool running_task = false;

/// How many times `fork` has made this process or an ancestor.
int fork_count() {
  static std::atomic<int> count = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
  return count.load(std::memory_order_relaxed);
}

/// A number that threads wait on. They spin, then offer their core to any other thread, then sleep.
class alignas(kLineBytes) Signal {
 public:
  std::atomic<uint32_t> value = 0;

  template <typename Predicate>
  uint32_t wait_until(Predicate is_ready) {
    std::chrono::steady_clock::time_point start;
    for (bool first = true;; first = false) {
      for (int i = 0; i < 32; ++i) {
        if (const uint32_t seen = value.load(std::memory_order_acquire); is_ready(seen)) return seen;
        hwy::Pause();
      }
      const auto now = std::chrono::steady_clock::now();
      if (first) start = now;
      if (now - start > kYieldTime) break;
      if (now - start > kSpinTime) std::this_thread::yield();
    }
    ++sleepers_;
    uint32_t seen = value.load();
    for (; !is_ready(seen); seen = value.load()) value.wait(seen);
    --sleepers_;
    return seen;
  }

  /// Follows a change of the value.
  void wake() {
    if (sleepers_.load() > 0) value.notify_all();
  }

 private:
  std::atomic<int> sleepers_ = 0;
};

/// The tasks of one thread that nobody has begun.
class alignas(kLineBytes) TaskRange {
 public:
  void assign(int64_t begin, int64_t end) {
    range_.store({static_cast<int32_t>(begin), static_cast<int32_t>(end)}, std::memory_order_release);
  }

  /// Takes a task from either end. Gives -1 if none is left.
  int32_t take(bool first) {
    Range range = range_.load(std::memory_order_relaxed);
    while (range.begin < range.end) {
      const Range rest = first ? Range{range.begin + 1, range.end} : Range{range.begin, range.end - 1};
      if (range_.compare_exchange_weak(range, rest, std::memory_order_acquire)) return first ? range.begin : rest.end;
    }
    return -1;
  }

 private:
  struct alignas(8) Range {
    int32_t begin, end;
  };
  std::atomic<Range> range_ = Range{0, 0};
};

}  // namespace

class ThreadPool::Crew {
 public:
  explicit Crew(int threads) : stretches_(threads) {
    for (int thread = 1; thread < threads; ++thread) {
      try {
        workers_.emplace_back([this, thread] { serve(thread); });
      } catch (const std::system_error&) {
        break;  // The system allows no more threads. The caller takes over the tasks of those that are missing.
      }
    }
  }

  ~Crew() {
    stopping_ = true;
    ++started_.value;
    started_.wake();
    for (std::thread& worker : workers_) worker.join();
  }

  /// True in the child of a `fork`, which has none of the workers.
  bool is_orphaned() const { return forks_ != fork_count(); }

  void run(const Work& job) {
    const auto threads = static_cast<int>(std::min(job.tasks, std::ssize(stretches_)));
    job_ = job;
    unfinished_.value.store(job.tasks, std::memory_order_relaxed);
    for (int thread = threads; thread-- > 0;) {
      stretches_[thread].assign(part_start(job.tasks, threads, thread), part_start(job.tasks, threads, thread + 1));
    }
    ++started_.value;
    started_.wake();

    running_task = true;
    for (int owner = 0; owner < threads; ++owner) drain(owner, 0);
    running_task = false;
    unfinished_.wait_until([](uint32_t count) { return count == 0; });
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  void serve(int thread) {
    running_task = true;
    const auto threads = static_cast<int>(stretches_.size());
    for (uint32_t seen = 0; !stopping_;) {
      seen = started_.wait_until([&](uint32_t count) { return count != seen; });
      for (int next = 0; next < std::min(threads, kNeighbours); ++next) drain((thread + next) % threads, thread);
    }
  }

  // A job cannot end while one of its tasks is held, so whoever takes one may read `job_`.
  void drain(int owner, int thread) {
    for (int32_t task = 0; (task = stretches_[owner].take(owner == thread)) >= 0;) {
      try {
        job_.call(job_.context, task, thread);
      } catch (...) {
        const std::scoped_lock lock(error_mutex_);
        if (!error_ || task < failed_task_) error_ = std::current_exception(), failed_task_ = task;
      }
      if (--unfinished_.value == 0) unfinished_.wake();
    }
  }

  Signal started_;
  Signal unfinished_;
  Work job_;
  std::vector<TaskRange> stretches_;
  std::vector<std::thread> workers_;
  std::atomic<bool> stopping_ = false;
  const int forks_ = fork_count();

  std::mutex error_mutex_;
  std::exception_ptr error_;
  int32_t failed_task_ = 0;
};

ThreadPool::ThreadPool(int threads) : threads_(threads) {}

ThreadPool::~ThreadPool() {
  // Threads that do not exist cannot be joined.
  if (crew_ && crew_->is_orphaned()) std::ignore = crew_.release();
}

int64_t ThreadPool::tasks_for(double cycles) const {
  if (threads_ == 1 || cycles < threads_ * kLeastTaskCycles) {
    return static_cast<int64_t>(std::clamp<double>(cycles / kLeastTaskCycles, 1, threads_));
  }
  return threads_ * static_cast<int64_t>(std::clamp(cycles / threads_ / kSpareTaskCycles, 1.0, kMostTasksPerThread));
}

bool ThreadPool::in_task() { return running_task; }

void ThreadPool::run_work(const Work& job) {
  if (threads_ == 1 || job.tasks == 0 || running_task || busy_.exchange(true, std::memory_order_acquire)) {
    for (int64_t task = 0; task < job.tasks; ++task) job.call(job.context, task, 0);
    return;
  }
  const auto release = [](std::atomic<bool>* busy) { busy->store(false, std::memory_order_release); };
  const std::unique_ptr<std::atomic<bool>, decltype(release)> hold(&busy_);
  if (crew_ && crew_->is_orphaned()) std::ignore = crew_.release();
  if (!crew_) crew_ = std::make_unique<Crew>(threads_);
  crew_->run(job);
}

int available_processors() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<int>(std::max(1U, std::thread::hardware_concurrency()));
}

}  // namespace refluent::kernels::cpu
