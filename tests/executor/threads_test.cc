// Threads that share programs, executors and scopes. These are worth running with --config=tsan.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <future>
#include <latch>

#include "tests/executor/training.h"

namespace refluent::testing {
namespace {

constexpr int kThreads = 4;
constexpr int kSteps = 10;

// Catch2's checks are not for other threads, so each returns what it found.
template <typename Work>
auto on_threads(const Work& work) {
  std::vector<std::future<decltype(work(0))>> futures;
  std::latch start(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    futures.push_back(std::async(std::launch::async, [&, thread] {
      start.arrive_and_wait();
      return work(thread);
    }));
  }
  std::vector<decltype(work(0))> results;
  for (auto& future : futures) future.wait();
  for (auto& future : futures) results.push_back(future.get());
  return results;
}

auto trained(const Training& training, const Executor& executor, const Scope& scope, int steps) {
  for (int step = 0; step < steps; ++step) executor.run(training.program, training.feed, {training.loss}, scope);
  return values_in(scope);
}

TEST_CASE("threads that share a program train their own scopes as one thread would") {
  const bool share_executor = GENERATE(false, true);
  const Training training;
  const Executor executor({.threads = 2});
  const auto results = on_threads([&](int /*thread*/) {
    return trained(training, share_executor ? executor : Executor({.threads = 2}), {}, kSteps);
  });
  CHECK(results == std::vector(kThreads, trained(training, executor, {}, kSteps)));
}

TEST_CASE("runs that write one scope take turns, and lose no update") {
  const Training training;
  const Scope scope;
  on_threads([&](int /*thread*/) { return trained(training, Executor({.threads = 2}), scope, kSteps); });
  CHECK(values_in(scope) == trained(training, Executor({.threads = 2}), {}, kThreads * kSteps));
}

TEST_CASE("a run that reads sees all of another's updates or none") {
  // Large enough for the kernels to use their own threads.
  const Shape shape = {256, 256};
  const Program writer;
  const Program reader;
  const auto declare = [&](const Program& program, const char* name) {
    return program.parameter(name, shape, {.init = 0});
  };
  assign(declare(writer, "a"), declare(writer, "a") + 1);
  assign(declare(writer, "b"), declare(writer, "b") + 1);
  const Variable gap = max(abs(matmul(declare(reader, "a") - declare(reader, "b"), reader.ones({256, 256}))));

  const Scope scope;
  Executor().run(writer, {}, {}, scope);
  const auto gaps = on_threads([&](int thread) {
    const Executor executor({.threads = 2});
    float widest = 0;
    for (int step = 0; step < kSteps; ++step) {
      if (thread == 0) executor.run(writer, {}, {}, scope);
      widest = std::max(widest, executor.run(reader, {}, {gap}, scope.new_scope())[0].item<float>());
    }
    return widest;
  });
  CHECK(gaps == std::vector<float>(kThreads, 0));
  CHECK(scope.get("b").values<float>().back() == 1 + kSteps);
}

TEST_CASE("runs that only read a scope overlap") {
  const Program program;
  const Variable y = sin(program.parameter("w", {4}));
  const Scope scope;
  Executor().run(program, {}, {}, scope);
  // Each waits, in the middle of its run, for all of the others to get there.
  std::atomic<int> arrived = 0;
  const auto met = on_threads([&](int /*thread*/) {
    bool all_there = false;
    const auto wait = [&](const KernelRun& /*kernel*/) {
      const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
      for (++arrived; arrived < kThreads && std::chrono::steady_clock::now() < deadline;) std::this_thread::yield();
      all_there = arrived >= kThreads;
    };
    Executor({.threads = 1}).run(program, {}, {y}, scope, {.trace = wait});
    return all_there;
  });
  CHECK(met == std::vector<bool>(kThreads, true));
}

TEST_CASE("a reader that comes after a waiting writer sees what it wrote") {
  const Program program;
  const Variable y = sin(program.parameter("w", {}, {.init = 0}));
  const Program writer;
  assign(writer.parameter("w", {}), 1);
  const Scope scope;
  Executor().run(program, {}, {}, scope);

  // A run that has nothing to compile polls only while it waits, and before it commits.
  const Executor writing;
  const Executor reading;
  writing.run(writer, {}, {}, Scope());
  reading.run(program, {}, {y}, scope);
  std::atomic<bool> writer_waits = false;
  std::atomic<bool> reader_waits = false;
  std::future<void> written;
  std::future<float> read;
  const auto meanwhile = [&](const KernelRun& /*kernel*/) {
    if (written.valid()) return;
    written = std::async(std::launch::async,
                         [&] { writing.run(writer, {}, {}, scope, {.poll = [&] { writer_waits = true; }}); });
    while (!writer_waits) std::this_thread::yield();
    read = std::async(std::launch::async, [&] {
      return reading.run(program, {}, {y}, scope, {.poll = [&] { reader_waits = true; }})[0].item<float>();
    });
    while (!reader_waits && read.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
    }
  };
  CHECK(Executor().run(program, {}, {y}, scope, {.trace = meanwhile})[0].item<float>() == 0);
  CHECK(read.get() > 0.8);
}

TEST_CASE("a poll that throws at its last chance leaves the scope as it was") {
  const Program program;
  const Variable count = program.parameter("count", {}, {.init = 0});
  assign(count, count + 1);
  const Executor executor;
  const Scope scope;
  executor.run(program, {}, {}, scope);
  CHECK_THROWS_AS(executor.run(program, {}, {}, scope, {.poll = [] { throw Error("stop"); }}), Error);
  CHECK(scope.get("count").item<float>() == 1);
}

}  // namespace
}  // namespace refluent::testing
