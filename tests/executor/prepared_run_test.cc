#include <catch2/catch_test_macros.hpp>

#include "refluent.h"

namespace refluent {
namespace {

TEST_CASE("a fetch from inside a loop is planned, unless its steps may differ in shape") {
  const Program program;
  const Variable xs = program.data("xs", {kUnknown, kUnknown});
  const auto step = [&](const Variables& counts, const Variables& slices) {
    const Variable row = tanh(slices[0]).named("row");
    slice(row, 0, {0, counts[0]}).named("part");
    return LoopValues{{counts[0] + 1}};
  };
  scan(program, step, {program.zeros({}, DType::kInt64)}, {xs});

  int kernels = 0;
  const RunOptions counting{.trace = [&](const KernelRun&) { ++kernels; }};
  const auto fetch = [&](const char* name) {
    return Executor().run(program, {{"xs", Array::zeros(DType::kFloat32, {3, 4})}}, {name}, Scope(), counting)[0];
  };
  CHECK(fetch("part").steps.size() == 3);
  CHECK(kernels == 0);
  CHECK(fetch("row").shape() == Shape{3, 4});
  CHECK(kernels > 0);
}

}  // namespace
}  // namespace refluent
