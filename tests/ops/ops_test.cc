// What only C++ has: operators, option structs and source locations. The Python tests compare every op with NumPy.
#include "ops/ops.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "executor/executor.h"
#include "ops/autocast.h"

namespace refluent {
namespace {

using Catch::Matchers::StartsWith;

/// A program whose input `x` is fed [[0, 1, 2], [3, 4, 5]].
struct Fixture {
  Array value_of(const Variable& y) const {
    const Feed feed{{"x", Array::of<float>({0, 1, 2, 3, 4, 5}, {2, 3})}};
    return Executor().run(program, feed, {y}, Scope()).front();
  }

  Program program;
  Variable x = program.data("x", {-1, 3});
};

std::string place(const std::string& op, int line) { return op + " at ops_test.cc:" + std::to_string(line) + ": "; }

TEST_CASE_METHOD(Fixture, "Autocast narrows the products that are built while it lives") {
  const Variable weights = program.full({3}, 1.001, DType::kFloat32);
  {
    const Autocast narrow(DType::kBFloat16);
    CHECK(value_of(matmul(x, weights)) == Array::of<float>({3, 12}));
    const Autocast wide(DType::kBFloat16, /*enabled=*/false);
    CHECK(value_of(matmul(x, weights)).values<float>()[1] > 12);
  }
  CHECK(!Autocast::current());
  CHECK(static_cast<float>(value_of(astype(x, DType::kFloat16)).values<Float16>()[5]) == 5);
}

TEST_CASE_METHOD(Fixture, "Operators and options read like NumPy") {
  Variable y = where((x > 1) & (x != 4), 2 * x - 1, -1);
  y /= 2;
  CHECK(value_of(sum(y, {.axis = {1}, .keepdims = true})) == Array::of<float>({0.5, 6.5}, {2, 1}));
  CHECK(value_of(clip(x, {.max = 2})) == Array::of<float>({0, 1, 2, 2, 2, 2}, {2, 3}));
  CHECK(value_of(einsum("ij,kj->ik", {x, x})) == Array::of<float>({5, 14, 14, 50}, {2, 2}));
}

TEST_CASE_METHOD(Fixture, "An index mixes integers, slices and arrays") {
  const Variable columns = asarray(program, Array::of<int32_t>({2, 0}));
  CHECK(value_of(index(x, {-1, Slice{.step = -2}, kNewAxis})) == Array::of<float>({5, 3}, {2, 1}));
  CHECK(value_of(slice(x, 1, {.start = x.size(0)})) == Array::of<float>({2, 5}, {2, 1}));
  CHECK(value_of(at(x, {kEllipsis, columns}).set(9)) == Array::of<float>({9, 1, 9, 9, 4, 9}, {2, 3}));
}

TEST_CASE_METHOD(Fixture, "An op that changes nothing still makes a new value") {
  for (const Variable& same :
       {+x, astype(x, x.dtype()), clip(x, {}), index(x, {Slice{}}), slice(x, 0, {}), permute_dims(x, {0, 1}),
        moveaxis(x, 0, 0), pad(x, {{0, 0}}), diff(x, {.n = 0}), tile(x, {1})}) {
    CHECK_FALSE(same.is(x));
  }
}

TEST_CASE_METHOD(Fixture, "An error names the outermost op and the caller's line") {
  const Variable other = zeros(program, {4});
  CHECK_THROWS_WITH(x + other, StartsWith(place("add", __LINE__)));
  CHECK_THROWS_WITH(hypot(x, other), StartsWith(place("hypot", __LINE__)));
  CHECK_THROWS_WITH(std(x, {.axis = 2}), StartsWith(place("std", __LINE__)));
  CHECK_THROWS_WITH(stack({x, other}), StartsWith(place("stack", __LINE__)));
  CHECK_THROWS_WITH(at(x, {0}).add(other), StartsWith(place("at.add", __LINE__)));
}

}  // namespace
}  // namespace refluent
