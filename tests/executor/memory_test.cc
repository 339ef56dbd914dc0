#include <catch2/catch_test_macros.hpp>
#include <fstream>

#include "base/memory.h"
#include "tests/executor/allocations.h"
#include "tests/executor/training.h"
#include "tests/support/scratch.h"

namespace refluent::testing {
namespace {

// The kernels of one run, as "ops;ops;".
std::string kernels(const std::vector<std::string>& disabled) {
  const Training training;
  std::string text;
  const RunOptions options{.trace = [&](const KernelRun& kernel) { text += kernel.ops + ";"; }};
  Executor({.disabled_passes = disabled}).run(training.program, training.feed, {training.loss}, {}, options);
  return text;
}

TEST_CASE("a steady training step allocates no array") {
  const Training training;
  const Executor executor;
  const Scope scope;
  const auto allocations_in = [&](int steps) {
    const int64_t before = array_allocations;
    for (int i = 0; i < steps; ++i) executor.run(training.program, training.feed, {training.loss}, scope);
    return array_allocations - before;
  };
  CHECK(allocations_in(3) > 0);
  CHECK(allocations_in(20) == 0);
}

TEST_CASE("elementwise ops share a kernel") {
  CHECK(kernels({"native"}).find("add, tanh;") != std::string::npos);
  CHECK(kernels({"native", "fuse"}).find(',') == std::string::npos);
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

// Needs 16 MB of arena for each thousand elements.
Variable spread_out(const Program& program) {
  const Variable x = program.data("x", {kUnknown, 1});
  return matmul(sin(x * program.ones({4000}) + astype(arange(program, 4000), DType::kFloat32)),
                program.ones({4000, 1}));
}

TEST_CASE("a program that ends takes its plans and their memory with it") {
  const Executor executor;
  const size_t before = ir::allocated_bytes();
  {
    const Program program;
    executor.run(program, {{"x", Array::zeros(DType::kFloat32, {1000, 1})}}, {spread_out(program)}, {});
    CHECK(ir::allocated_bytes() - before >= 16'000'000);
  }
  CHECK(ir::allocated_bytes() == before);
}

TEST_CASE("the memory of one large run goes back once small ones follow") {
  const Executor executor;
  const Program program;
  const Variable y = spread_out(program);
  const size_t before = ir::allocated_bytes();
  executor.run(program, {{"x", Array::zeros(DType::kFloat32, {1000, 1})}}, {y}, {});
  CHECK(ir::allocated_bytes() - before >= 16'000'000);
  for (int i = 0; i < 32; ++i) executor.run(program, {{"x", Array::zeros(DType::kFloat32, {2, 1})}}, {y}, {});
  CHECK(ir::allocated_bytes() - before < 1'000'000);
}

TEST_CASE("runs of many sizes keep no more memory than the largest needs") {
  const Program program;
  const Variable y = spread_out(program) * program.ones({1000});
  const auto held_after = [&](const std::vector<int64_t>& sizes) {
    const Executor executor;
    const size_t before = ir::allocated_bytes();
    for (const int64_t size : sizes) executor.run(program, {{"x", Array::zeros(DType::kFloat32, {size, 1})}}, {y}, {});
    return ir::allocated_bytes() - before;
  };
  CHECK(held_after({60, 70, 65, 80, 75, 90, 100, 85, 95}) == held_after({100}));
}

TEST_CASE("the memory limit is the lowest of the machine's and its control groups'") {
  const auto limit_with = [](const std::string& name, const std::map<std::string, std::string>& files) {
    for (const auto& [path, text] : files) {
      std::filesystem::create_directories((scratch(name) / path).parent_path());
      std::ofstream(scratch(name) / path) << text;
    }
    return ir::memory_limit(scratch(name));
  };
  const size_t machine = limit_with("none", {});
  CHECK(machine > size_t{1} << 28U);
  CHECK(limit_with("unlimited", {{"proc/self/cgroup", "0::/\n"}, {"sys/fs/cgroup/memory.max", "max\n"}}) == machine);
  CHECK(limit_with("container", {{"proc/self/cgroup", "0::/a/b\n"}, {"sys/fs/cgroup/memory.max", "7000\n"}}) == 7000);
  CHECK(limit_with("ancestor", {{"proc/self/cgroup", "0::/job/step\n"},
                                {"sys/fs/cgroup/job/memory.max", "5000\n"},
                                {"sys/fs/cgroup/job/step/memory.max", "6000\n"}}) == 5000);
  CHECK(limit_with("version 1", {{"proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/job\n"},
                                 {"sys/fs/cgroup/memory/job/memory.limit_in_bytes", "3000\n"}}) == 3000);
}

TEST_CASE("arrays that are gone no longer count towards the limit") {
  const size_t before = ir::allocated_bytes();
  {
    const Array array = Array::uninitialized(DType::kFloat32, {1000, 1000});
    CHECK(ir::allocated_bytes() - before == 4'000'000);
    CHECK(ir::allocate(ir::memory_limit() - 3'000'000) == nullptr);
  }
  CHECK(ir::allocated_bytes() == before);
}

}  // namespace
}  // namespace refluent::testing
