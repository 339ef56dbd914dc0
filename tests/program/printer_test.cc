#include "graph/printer.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "program/builder.h"
#include "tests/program/sample_program.h"

namespace refluent::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("a program prints with its blocks, names, updates and source lines") {
  CHECK(to_string(sample_program()) == R"text(program sample(seed=-7) {
  %x = data() : f32[?,2]  # model at model.py:12
  %w = parameter(init=normal(0, 0.1)) : f32[2]
  %table = parameter(init=uniform(-1.41421, 1.41421), frozen) : f32[1,2]
  %count = parameter(init=3, optimizer_state) : i32[]
  %4 = constant(true) : bool[]
  %5 = shape_of(%x, axis=0) : i64[]
  %h, %15 = scan(carry %w, slice %x, capture %4, capture %w, reverse, length=%5) {  # %h is "state \"α\"\n"
    ^(%7: i64[], %8: f32[2], %9: f32[2]):
      %11 = cond(%4, capture %9, capture %w, capture %8) {
        %10 = multiply(%9, %w) : f32[2]
        yield %10
      } else {
        yield %8
      } : f32[2]
      %12 = tanh(%11) : f32[2]
      yield %12, %11
  } : f32[2], f32[?,2]
  %loss = sum(%h, axes=[0]) : f32[1]
  %16 = constant([0.1, -0]) : f32[2]  # w@GRAD; the gradient of model at model.py:12
  %17 = identity(%h) : f32[2]
  %18 = assign(%16, %w, name="w") : f32[2]
  %19 = identity(%18) : f32[2]
  store %w = %19
  output %loss
}
)text");
}

TEST_CASE("a block prints alone, without comments") {
  ir::Graph graph;
  ir::Block* block = graph.new_block(graph.root());
  ir::Value* x = graph.add_argument(block, {DType::kFloat64, {kUnknown}});
  ir::Value* n = graph.add_argument(block, {DType::kInt64, {}});
  const ir::Attributes sizes = {{"sizes", ir::Integers{2, ir::kFromOperand}}};
  block->results = graph.append(block, ir::OpKind::kReshape, {x, n}, sizes, std::make_shared<ir::Source>())->outputs;
  CHECK(to_string(*block) ==
        "^(%0: f64[?], %1: i64[]):\n"
        "  %2 = reshape(%0, sizes=[2, %1]) : f64[2,?]\n"
        "  yield %2\n");
}

TEST_CASE("no two values print alike") {
  const Program program;
  for (const char* name : {"same", "same", "1", "\x1b[2J"}) program.constant(Array::scalar(1.0)).named(name);
  CHECK_THAT(to_string(program), ContainsSubstring("%same~0 =") && ContainsSubstring("%same~1 =") &&
                                     ContainsSubstring("%\"1\" =") && !ContainsSubstring("\x1b"));
}

}  // namespace
}  // namespace refluent::testing
