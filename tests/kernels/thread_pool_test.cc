#include "kernels/cpu/thread_pool.h"

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers.hpp>
#include <latch>
#include <stdexcept>
#include <thread>
#include <vector>

namespace refluent::kernels::cpu {
namespace {

/// True if every task ran exactly once, and no two at a time had one thread number.
bool runs_each_once(ThreadPool& pool, int64_t tasks) {
  std::vector<int> runs(tasks);
  std::vector<std::atomic<int>> occupants(pool.threads_for(tasks));
  std::atomic<bool> clashed = false;
  pool.run(tasks, [&](int64_t task, int thread) {
    if (++occupants.at(thread) > 1) clashed = true;
    ++runs[task];
    --occupants[thread];
  });
  return !clashed && std::ranges::count(runs, 1) == tasks;
}

/// Returns only if every thread of the pool takes part.
void meet(ThreadPool& pool) {
  std::latch all(pool.threads());
  pool.run(pool.threads(), [&](int64_t /*task*/, int /*thread*/) { all.arrive_and_wait(); });
}

}  // namespace

TEST_CASE("Every task runs once") {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (int round = 0; round < 3000; ++round) REQUIRE(runs_each_once(pool, round % 23));
  }
}

TEST_CASE("Threads that have gone to sleep wake for the next job") {
  ThreadPool pool(3);
  for (int round = 0; round < 5; ++round) {
    meet(pool);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    REQUIRE(runs_each_once(pool, 7));
  }
}

TEST_CASE("The caller takes the tasks of a thread that is held up") {
  ThreadPool pool(2);
  // The second thread's first task cannot end until its other three have run.
  std::latch others(7);
  int finished = 0;
  pool.run(8, [&](int64_t task, int /*thread*/) {
    if (task != 4) return others.count_down();
    others.wait();
    ++finished;
  });
  REQUIRE(finished == 1);
}

TEST_CASE("The error of the first failed task reaches the caller, and the pool goes on") {
  ThreadPool pool(3);
  const auto fail_late = [](int64_t task, int /*thread*/) {
    if (task >= 5) throw std::runtime_error(std::to_string(task));
  };
  for (int round = 0; round < 100; ++round) REQUIRE_THROWS_WITH(pool.run(12, fail_late), "5");
  REQUIRE(runs_each_once(pool, 12));
}

TEST_CASE("Jobs may nest, and may come from several threads at once") {
  ThreadPool pool(3);
  std::atomic<int> good = 0;
  const auto work = [&] {
    for (int round = 0; round < 200; ++round) {
      pool.run(4, [&](int64_t /*task*/, int /*thread*/) { good += static_cast<int>(runs_each_once(pool, 5)); });
    }
  };
  std::thread other(work);
  work();
  other.join();
  REQUIRE(good == 2 * 200 * 4);
}

TEST_CASE("A forked child gets threads of its own") {
  auto pool = std::make_unique<ThreadPool>(3);
  auto unused = std::make_unique<ThreadPool>(3);
  meet(*pool);
  meet(*unused);
  const pid_t child = fork();
  if (child == 0) {
    meet(*pool);
    pool.reset();
    unused.reset();
    _exit(0);
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  REQUIRE(status == 0);
}

TEST_CASE("Small work is one task, and large work is shared evenly") {
  const ThreadPool pool(3);
  REQUIRE(pool.tasks_for(0) == 1);
  REQUIRE(pool.tasks_for(2000) == 1);
  REQUIRE(pool.tasks_for(1e9) % 3 == 0);
  REQUIRE(ThreadPool(1).tasks_for(1e9) == 1);
}

TEST_CASE("The number of processors follows the affinity") {
  int count = 0;
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof(one), &one) == 0) count = available_processors();
  }).join();
  REQUIRE(count == 1);
}

}  // namespace refluent::kernels::cpu
