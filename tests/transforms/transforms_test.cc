#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "refluent.h"

namespace refluent {
namespace {

using Catch::Matchers::ContainsSubstring;

Variables first_power_past_twenty(const Variables& arguments) {
  const Variable& x = arguments[0];
  const auto is_small = [](const Variables& carries) { return carries[0] < 20; };
  const auto step = [&](const Variables& carries) { return LoopValues{{carries[0] * x}}; };
  return while_loop(x.program(), is_small, step, {x}).carries;
}

TEST_CASE("vmap and forward mode compose, through a loop that each member leaves at its own step") {
  const Program program({.default_dtype = DType::kFloat64});
  const auto with_slope = [&](const Variables& x) {
    const auto [values, tangents] = jvp(program, first_power_past_twenty, x, {ones_like(x[0])});
    return Variables{values[0], tangents[0]};
  };
  const Variables results = vmap(program, with_slope, {program.data("x", {kUnknown})});
  const auto fetched = Executor().run(program, {{"x", Array::of<double>({2, 3, 25})}}, {results[0], results[1]}, {});
  CHECK(fetched[0] == Array::of<double>({32, 27, 25}));
  CHECK(fetched[1] == Array::of<double>({80, 27, 1}));
}

TEST_CASE("vmap takes an axis, or none, for each argument and result") {
  const Program program;
  const Variable matrix = program.constant(Array::of<double>({2, 0, 0, 4}, {2, 2}));
  const Variable sides = program.constant(Array::of<double>({2, 4, 6, 4, 8, 12}, {2, 3}));
  const auto solve = [](const Variables& given) { return Variables{linalg::solve(given[0], given[1])}; };
  const Variable x = vmap(program, solve, {matrix, sides}, {.in_axes = {std::nullopt, 1}, .out_axes = {1}})[0];
  CHECK(Executor().run(program, {}, {x}, {})[0] == Array::of<double>({1, 2, 3, 1, 2, 3}, {2, 3}));
  CHECK_THROWS_WITH(vmap(program, solve, {matrix, sides}), ContainsSubstring("transforms_test.cc"));
}

}  // namespace
}  // namespace refluent
