#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <new>
#include <random>

#include "executor/arena.h"
#include "refluent.h"

namespace {

// Arrays, and with them the arena, are all that the executor allocates through this operator.
std::atomic<int> array_allocations = 0;

}  // namespace

void* operator new(size_t bytes, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
  array_allocations += bytes > sizeof(int64_t) ? 1 : 0;
  try {
    return operator new(bytes, alignment);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

namespace refluent {
namespace {

TEST_CASE("buffers that are alive together never overlap, and others share memory") {
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp, bugprone-random-generator-seed): the test must repeat.
  std::vector<execution::Lifetime> buffers;
  size_t total = 0;
  for (int i = 0; i < 300; ++i) {
    const int first = static_cast<int>(random() % 200);
    total += buffers.emplace_back(random() % 5000, first, first + static_cast<int>(random() % 10)).bytes;
  }
  const auto [offsets, bytes] = execution::lay_out_arena(buffers);
  int clashes = 0;
  for (size_t a = 0; a < buffers.size(); ++a) {
    REQUIRE(offsets[a] + buffers[a].bytes <= bytes);
    for (size_t b = 0; b < a; ++b) {
      const bool together = buffers[a].first <= buffers[b].last && buffers[b].first <= buffers[a].last;
      const bool overlap = offsets[a] < offsets[b] + buffers[b].bytes && offsets[b] < offsets[a] + buffers[a].bytes;
      clashes += together && overlap ? 1 : 0;
    }
  }
  CHECK(clashes == 0);
  CHECK(bytes < total / 5);
}

struct Training {
  Training() {
    const Variable w = program.parameter("w", {32, 32});
    const auto step = [&](const Variables& h, const Variables& x) {
      return LoopValues{{tanh(matmul(h[0], w) + x[0])}};
    };
    const Variables h = scan(program, step, {program.zeros({8, 32})}, {program.data("x", {-1, 8, 32})}).carries;
    const auto halve = [](const Variables& value) { return LoopValues{{value[0] * value[0] / 2}}; };
    const auto is_large = [](const Variables& value) { return max(value[0]) > 1e-3; };
    loss = sum(while_loop(program, is_large, halve, {h[0] + 0.5}).carries[0]);
    optim::Adam({.lr = 1e-6}).minimize(loss);
  }

  // The kernels of one run, as "ops;ops;".
  std::string kernels(const std::vector<std::string>& disabled) const {
    std::string text;
    const RunOptions options{.trace = [&](const KernelRun& kernel) { text += kernel.ops + ";"; }};
    Executor({.disabled_passes = disabled}).run(program, feed, {loss}, {}, options);
    return text;
  }

  Program program;
  Variable loss;
  Feed feed = {{"x", Array::zeros(DType::kFloat32, {6, 8, 32})}};
};

TEST_CASE("a steady training step allocates no array") {
  const Training training;
  const Executor executor;
  const Scope scope;
  const auto allocations_in = [&](int steps) {
    const int before = array_allocations;
    for (int i = 0; i < steps; ++i) executor.run(training.program, training.feed, {training.loss}, scope);
    return array_allocations - before;
  };
  CHECK(allocations_in(3) > 0);
  CHECK(allocations_in(20) == 0);
}

TEST_CASE("elementwise ops share a kernel") {
  const Training training;
  CHECK(training.kernels({}).find("add, tanh;") != std::string::npos);
  CHECK(training.kernels({"fuse"}).find(',') == std::string::npos);
}

TEST_CASE("an optimizer updates in place") {
  const Program program;
  optim::Adam().minimize(sum(sin(matmul(program.parameter("w", {300, 300}), program.parameter("u", {300, 1})))));
  const auto planned_bytes = [&](const std::vector<std::string>& disabled) {
    size_t bytes = 0;
    const RunOptions options{.trace = [&](const KernelRun& kernel) { bytes = std::max(bytes, kernel.plan_bytes); }};
    Executor({.disabled_passes = disabled}).run(program, {}, {}, {}, options);
    return bytes;
  };
  CHECK(planned_bytes({"update_in_place"}) - planned_bytes({}) >= size_t{3} * 300 * 300 * sizeof(float));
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
}  // namespace refluent
