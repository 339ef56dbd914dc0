// A run that fails, wherever it does, leaves the scope as it was and the executor fit for the next.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/executor/allocations.h"
#include "tests/executor/training.h"

namespace refluent::testing {
namespace {

// Makes the allocation with this number fail. Returns whether the run got through all the same.
bool run_with_failure(int64_t number, const std::function<void()>& run) {
  try {
    const FailingAllocation failing(number);
    run();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  } catch (const Error&) {
    return false;
  }
}

bool step_with_failure(const Training& training, const Executor& executor, const Scope& scope, int64_t number) {
  return run_with_failure(number, [&] { executor.run(training.program, training.feed, {training.loss}, scope); });
}

int64_t allocations_in_step(const Training& training, const Executor& executor, const Scope& scope) {
  const int64_t before = allocations;
  executor.run(training.program, training.feed, {training.loss}, scope);
  return allocations - before;
}

TEST_CASE("a failed allocation anywhere in a steady step changes nothing") {
  const Training training;
  const Executor executor({.device = GENERATE("cpu", "reference"), .threads = 2});
  const Scope scope;
  const Scope unbroken;
  for (int i = 0; i < 3; ++i) allocations_in_step(training, executor, scope);
  for (int i = 0; i < 2; ++i) allocations_in_step(training, executor, unbroken);
  const int64_t count = allocations_in_step(training, executor, unbroken);

  int failures = 0;
  for (int64_t number = 0; number < count; number += 1 + count / 400) {
    CAPTURE(number, count);
    if (step_with_failure(training, executor, scope, number)) {
      allocations_in_step(training, executor, unbroken);
    } else {
      ++failures;
    }
    REQUIRE(values_in(scope) == values_in(unbroken));
  }
  CHECK(failures > 10);
  allocations_in_step(training, executor, scope);
  allocations_in_step(training, executor, unbroken);
  CHECK(values_in(scope) == values_in(unbroken));
}

TEST_CASE("a failed allocation while a program is compiled and initialised changes nothing") {
  const Training training;
  const Scope unbroken;
  const int64_t count = allocations_in_step(training, Executor({.threads = 2}), unbroken);

  int failures = 0;
  // The end is where parameters are initialised and stored, so every allocation there fails in turn.
  for (int64_t number = count - 1; number >= 0; number -= number > count - 100 ? 1 : count / 150) {
    CAPTURE(number, count);
    const Executor executor({.threads = 2});
    const Scope scope;
    if (!step_with_failure(training, executor, scope, number)) {
      ++failures;
      REQUIRE(scope.names().empty());
      allocations_in_step(training, executor, scope);
    }
    REQUIRE(values_in(scope) == values_in(unbroken));
  }
  CHECK(failures > 100);
}

TEST_CASE("a plan does not remember that memory was short while a branch of it was compiled") {
  const Program program;
  const Variable x = program.data("x", {});
  const Variable y = cond(x > 0, [&] { return Variables{x * 2 + 1}; }, [&] { return Variables{x}; })[0];
  const Feed feed = {{"x", Array::scalar(3.0F)}};
  const int64_t before = allocations;
  Executor({.threads = 1}).run(program, feed, {y}, {});
  for (int64_t number = allocations - before; number >= 0; --number) {
    const Executor executor({.threads = 1});
    run_with_failure(number, [&] { executor.run(program, feed, {y}, {}); });
    REQUIRE(executor.run(program, feed, {y}, {})[0].item<float>() == 7);
  }
}

TEST_CASE("a poll stops an endless loop, and the scope is as it was") {
  for (const char* device : {"cpu", "reference"}) {
    const Program program;
    const Variable w = program.parameter("w", {}, {.init = 1});
    const auto step = [](const Variables& value) { return LoopValues{{value[0] + 1}}; };
    assign(w, while_loop(program, [](const Variables& value) { return value[0] > 0; }, step, {w}).carries[0]);
    const Scope scope;
    const RunOptions options{.poll = [] { throw std::domain_error("stop"); }};
    CHECK_THROWS_AS(Executor({.device = device}).run(program, {}, {}, scope, options), std::domain_error);
    CHECK(scope.names().empty());
  }
}

}  // namespace
}  // namespace refluent::testing
