// The reference kernels against values that follow from the definitions of the ops.
#include "kernels/reference/reference.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <map>
#include <numbers>

#include "base/error.h"
#include "base/random.h"
#include "graph/op_table.h"
#include "tests/kernels/harness.h"

namespace refluent::kernels::testing {
namespace {

using enum ir::OpKind;
using Catch::Matchers::ContainsSubstring;
using List = ir::Integers;
using std::numbers::e;
using std::numbers::ln2;
using std::numbers::pi;

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
constexpr int64_t kMost = std::numeric_limits<int64_t>::max();

Array reals(const std::vector<double>& values) { return Array::of(values); }
Array reals(const std::vector<double>& values, const Shape& shape) { return Array::of(values, shape); }
Array wholes(const List& values) { return Array::of(values); }
Array wholes(const List& values, const Shape& shape) { return Array::of(values, shape); }
Array flags(const List& values) { return wholes(values).astype(DType::kBool); }
Array number(int64_t value) { return Array::scalar(value); }
Array empty(const Shape& shape) { return Array::zeros(DType::kFloat64, shape); }

struct Example {
  ir::OpKind kind;
  std::vector<Array> inputs;
  Array expected;
  ir::Attributes attributes = {};
};

ir::Attributes window(int64_t stride, int64_t dilation, const List& padding, ir::Attributes more) {
  more.set("strides", List{stride});
  more.set("dilations", List{dilation});
  more.set("padding", padding);
  return more;
}

std::vector<Example> elementwise_examples() {
  return {
      {kAsType, {reals({-1.9, 1e30, -1e30, kNaN})}, wholes({-1, kMost, kLeast, 0}), {{"dtype", "int64"}}},
      {kNegative, {wholes({3, kLeast})}, wholes({-3, kLeast})},
      {kAbs, {wholes({-3, 4, kLeast})}, wholes({3, 4, kLeast})},
      {kSign, {reals({-3, 0, 0.5, kNaN})}, reals({-1, 0, 1, kNaN})},
      {kRelu, {reals({-3, 2, kNaN})}, reals({0, 2, kNaN})},
      {kExp, {reals({1, -kInfinity})}, reals({e, 0})},
      {kExpm1, {reals({ln2, 1e-20})}, reals({1, 1e-20})},
      {kLog, {reals({2, 0, -1})}, reals({ln2, -kInfinity, kNaN})},
      {kLog1p, {reals({1, 1e-20})}, reals({ln2, 1e-20})},
      {kSqrt, {reals({9, -1})}, reals({3, kNaN})},
      {kSin, {reals({pi / 6})}, reals({0.5})},
      {kCos, {reals({pi / 3})}, reals({0.5})},
      {kTan, {reals({pi / 4})}, reals({1})},
      {kAsin, {reals({0.5})}, reals({pi / 6})},
      {kAcos, {reals({0.5})}, reals({pi / 3})},
      {kAtan, {reals({1})}, reals({pi / 4})},
      {kSinh, {reals({ln2})}, reals({0.75})},
      {kCosh, {reals({ln2})}, reals({1.25})},
      {kTanh, {reals({ln2})}, reals({0.6})},
      {kAsinh, {reals({0.75})}, reals({ln2})},
      {kAcosh, {reals({1.25})}, reals({ln2})},
      {kAtanh, {reals({0.6})}, reals({ln2})},
      {kErfc, {reals({10})}, reals({2.088487583762545e-45})},
      {kErf, {reals({1})}, reals({0.8427007929497149})},
      {kSigmoid, {reals({ln2, -ln2, 1e4, -1e4, kNaN})}, reals({2.0 / 3, 1.0 / 3, 1, 0, kNaN})},
      {kGammaLn, {reals({3, 1, 0})}, reals({ln2, 0, kInfinity})},
      {kErfInv, {reals({0.8427007929497149, -1, 2})}, reals({1, -kInfinity, kNaN})},
      {kErfcInv, {reals({2.088487583762545e-45, 1})}, reals({10, 0})},
      {kPolygamma, {reals({0, 1, 0.5}), reals({1})}, reals({-std::numbers::egamma, pi * pi / 6, kNaN})},
      {kFloor, {reals({-1.5, 1.5})}, reals({-2, 1})},
      {kCeil, {reals({-1.5, 1.5})}, reals({-1, 2})},
      {kRound, {reals({0.5, 1.5, -2.5, 2.6})}, reals({0, 2, -2, 3})},
      {kTrunc, {reals({-1.7, 1.7})}, reals({-1, 1})},
      {kSignBit, {reals({-0.0, 0, -2})}, flags({1, 0, 1})},
      {kInvert, {wholes({0, 5})}, wholes({-1, -6})},
      {kInvert, {flags({0, 1})}, flags({1, 0})},
      {kAdd, {wholes({1, kMost}, {2, 1}), wholes({0, 1})}, wholes({1, 2, kMost, kLeast}, {2, 2})},
      {kSubtract, {wholes({5, kLeast}), number(1)}, wholes({4, kMost})},
      {kMultiply, {wholes({3, kMost}), number(2)}, wholes({6, -2})},
      {kDivide, {reals({1, 1, 0}), reals({4, 0, 0})}, reals({0.25, kInfinity, kNaN})},
      {kFloorDivide, {wholes({7, -7, 7, 7, kLeast}), wholes({2, 2, -2, 0, -1})}, wholes({3, -4, -4, 0, kLeast})},
      {kFloorDivide, {reals({1, -7, -1}), reals({0.1, 2, kInfinity})}, reals({9, -4, -1})},
      {kRemainder, {wholes({7, -7, 7, 7, kLeast}), wholes({3, 3, -3, 0, -1})}, wholes({1, 2, -2, 0, 0})},
      {kRemainder, {reals({-7, 7, 1}), reals({3, -3, 0})}, reals({2, -2, kNaN})},
      {kPow, {wholes({3, 2, -1, 1, 0, 0, 2}), wholes({4, -1, -3, -2, 0, -1, 64})}, wholes({81, 0, -1, 1, 1, 0, 0})},
      {kPow, {reals({4, -2}), reals({0.5, 3})}, reals({2, -8})},
      {kMaximum, {reals({1, kNaN, 1}), reals({2, 1, kNaN})}, reals({2, kNaN, kNaN})},
      {kMinimum, {reals({1, kNaN, 1}), reals({2, 1, kNaN})}, reals({1, kNaN, kNaN})},
      {kAtan2, {reals({1}), reals({-1})}, reals({0.75 * pi})},
      {kNextAfter, {reals({0}), reals({-1})}, reals({-0x1p-1074})},
      {kAnd, {wholes({12}), wholes({10})}, wholes({8})},
      {kOr, {wholes({12}), wholes({10})}, wholes({14})},
      {kXor, {flags({0, 1, 1}), flags({1, 1, 0})}, flags({1, 0, 1})},
      {kShiftLeft, {wholes({-3}), wholes({2, 64, -1})}, wholes({-12, 0, 0})},
      {kShiftRight, {wholes({-12, -12, 12, 12}), wholes({2, 64, 64, -1})}, wholes({-3, -1, 0, 0})},
      // The third of the generator's published test vectors.
      {kThreefry, {number(0x13198a2e03707344), number(0x243f6a8885a308d3)}, number(-0x3b6dc563b7c20860)},
      {kBitcast, {number(0x3ff8000000000000)}, Array::scalar(1.5), {{"dtype", "float64"}}},
      {kFoldKey, {number(1), number(2)}, number(ir::fold_key(1, 2))},
      {kEqual, {reals({1, 2, kNaN}), reals({1, 3, kNaN})}, flags({1, 0, 0})},
      {kNotEqual, {reals({1, 2, kNaN}), reals({1, 3, kNaN})}, flags({0, 1, 1})},
      {kLess, {reals({1, 2, kNaN}), reals({2})}, flags({1, 0, 0})},
      {kLessEqual, {reals({2, 3, kNaN}), reals({2})}, flags({1, 0, 0})},
      {kWhere, {flags({1, 0}), reals({1, kNaN}), reals({7})}, reals({1, 7})},
  };
}

std::vector<Example> array_examples() {
  const Array m = reals({1, 2, 3, 4, 5, 6}, {2, 3});
  const Array line = reals({1, 2, 3, 4}, {1, 1, 4});
  const Array taps = reals({10, 1}, {1, 1, 2});
  return {
      {kTraining, {}, Array::scalar(true)},
      {kConstant, {}, m, {{"value", m}}},
      {kShapeOf, {m}, number(3), {{"axis", 1}}},
      {kIota, {}, wholes({0, 1, 2}), {{"sizes", List{3}}}},
      {kRandom,
       {number(5)},
       reals({ir::random_element<double>(5, 0), ir::random_element<double>(5, 1)}),
       {{"dtype", "float64"}, {"sizes", List{2}}}},
      {kRandom,
       {wholes({5, 6})},
       reals({ir::random_element<double>(5, 0), ir::random_element<double>(6, 0)}, {2, 1}),
       {{"dtype", "float64"}, {"sizes", List{1}}}},
      {kIdentity, {m}, m},
      {kStopGradient, {m}, m},
      {kAssign, {m}, m},
      {kGradient, {m, line}, m},
      {kBarrier, {m}, m},
      {kAllReduce, {m}, m},
      {kCheck, {m, flags({1, 1})}, m, {{"message", ""}}},
      {kReshape, {m}, m.reshaped({3, 2}), {{"sizes", List{-1, 2}}}},
      {kBroadcastTo, {reals({1, 2}, {2, 1})}, reals({1, 1, 2, 2}, {1, 2, 2}), {{"sizes", List{1, 2, 2}}}},
      {kReduceTo, {m}, reals({5, 7, 9}), {{"sizes", List{3}}}},
      {kPermute, {m}, reals({1, 4, 2, 5, 3, 6}, {3, 2}), {{"axes", List{1, 0}}}},
      {kSlice, {m}, reals({3, 1, 6, 4}, {2, 2}), {{"axis", 1}, {"step", -2}, {"sizes", List{2, 2}}}},
      {kUnslice, {reals({1, 2})}, reals({0, 2, 0, 1}), {{"axis", 0}, {"step", -2}, {"sizes", List{3, 4}}}},
      {kConcat, {reals({8, 9}, {2, 1}), empty({2, 0}), m}, reals({8, 1, 2, 3, 9, 4, 5, 6}, {2, 4}), {{"axis", 1}}},
      {kSum, {m}, reals({6, 15}, {2, 1}), {{"axes", List{1}}}},
      {kSum, {empty({0, 2})}, reals({0, 0}, {1, 2}), {{"axes", List{0}}}},
      {kSum, {Array::of<float>({1e8, 1, -1e8})}, Array::of<float>({1}), {{"axes", List{0}}}},
      {kMax, {reals({-3, -2, kNaN, 1}, {2, 2})}, reals({-2, kNaN}, {2, 1}), {{"axes", List{1}}}},
      {kMin, {m}, reals({1, 2, 3}, {1, 3}), {{"axes", List{0}}}},
      {kArgMax, {reals({1, 5, 5, 9, kNaN, kNaN}, {2, 3})}, wholes({1, 1}, {2, 1}), {{"axis", 1}}},
      {kArgMin, {reals({2, 0, 1, kNaN, 1, -1}, {3, 2})}, wholes({1, 1}, {1, 2}), {{"axis", 0}}},
      {kCumulativeSum, {m}, reals({1, 2, 3, 5, 7, 9}, {2, 3}), {{"axis", 0}}},
      {kCumulativeProd, {m}, reals({1, 2, 6, 4, 20, 120}, {2, 3}), {{"axis", 1}}},
      {kSort, {reals({2, kNaN, 1, 2})}, reals({1, 2, 2, kNaN}), {{"axis", 0}, {"descending", 0}}},
      {kSort, {reals({2, kNaN, 1, 2})}, reals({kNaN, 2, 2, 1}), {{"axis", 0}, {"descending", 1}}},
      {kSearchSorted, {reals({1, 2, 2, 4}), reals({0, 2, kNaN})}, wholes({0, 1, 4}), {{"right", 0}}},
      {kSearchSorted, {reals({1, 2, 2, 4}), reals({0, 2, kNaN})}, wholes({0, 3, 4}), {{"right", 1}}},
      {kGather, {m, wholes({-1, 0})}, reals({3, 1, 6, 4}, {2, 2}), {{"axis", 1}, {"batch", 0}}},
      {kGather, {m, wholes({-1, 0})}, reals({3, 4}), {{"axis", 1}, {"batch", 1}}},
      {kGather, {m, wholes({})}, empty({0, 3}), {{"axis", 0}, {"batch", 0}}},
      {kScatterAdd,
       {m, wholes({1, 0, -1})},
       reals({2, 4, 5, 10}, {2, 2}),
       {{"axis", 1}, {"batch", 0}, {"sizes", List{2}}}},
      {kAddAt, {reals({1, 2}), reals({10, 20}), wholes({1, -1})}, reals({1, 32}), {{"axis", 0}, {"batch", 0}}},
      {kSetAt, {reals({1, 2}), reals({10, 20}), wholes({1, -1})}, reals({1, 20})},
      {kWrapIndex, {wholes({-3, 2}), number(3)}, wholes({0, 2})},
      {kLastOccurrence, {wholes({2, 0, 2})}, wholes({1, -1, 2}), {{"sizes", List{3}}}},
      {kMatmul, {m.reshaped({2, 1, 3}), m.reshaped({1, 3, 2})}, reals({22, 28, 49, 64}, {2, 1, 2})},
      {kMatmul, {empty({1, 0}), empty({0, 2})}, reals({0, 0}, {1, 2})},
      // The padded line is 0 1 2 3 4, and its two windows are (0, 2) and (2, 4).
      {kConv, {line, taps}, reals({2, 24}, {1, 1, 2}), window(2, 2, {1, 0}, {{"groups", 1}})},
      {kConv,
       {line.reshaped({1, 2, 2}), reals({1, 2, 3, 4}, {2, 1, 2})},
       reals({5, 25}, {1, 2, 1}),
       window(1, 1, {0, 0}, {{"groups", 2}})},
      {kConvInputGradient,
       {reals({3, 5}, {1, 1, 2}), taps},
       reals({0, 53, 0, 5}, {1, 1, 4}),
       window(2, 2, {1, 0}, {{"groups", 1}, {"sizes", List{4}}})},
      {kConvFilterGradient,
       {line, reals({3, 5}, {1, 1, 2})},
       reals({10, 26}, {1, 1, 2}),
       window(2, 2, {1, 0}, {{"groups", 1}, {"sizes", List{2}}})},
      {kWindowArgMax,
       {reals({-1, 7, 7, 9, kNaN}, {1, 1, 5})},
       wholes({0, 1, 4}, {1, 1, 3}),
       window(2, 1, {1, 0}, {{"extent", List{2}}})},
  };
}

std::vector<Example> matrix_examples() {
  const auto square = [](const std::vector<double>& values) { return reals(values, {2, 2}); };
  const Array factors = square({4, 2, 0.5, 2});
  const Array sides = reals({8, 8}, {2, 1});
  return {
      {kCholesky, {square({4, 3, 1, 5})}, square({2, 0, 1, 2})},
      {kLu, {square({2, 3, 4, 2})}, factors},
      {kQr, {square({0, 1, 2, 0})}, square({0, -1, -1, 0})},
      {kEigh, {square({3, 0, 0, 1})}, reals({1, 3})},
      {kSvd, {square({-1, 0, 0, 4})}, reals({4, 1}), {{"values_only", 1}}},
      {kSolveTriangular, {factors, sides}, reals({0, 4}, {2, 1}), {{"upper", 1}}},
      {kSolve, {square({2, 3, 4, 2}), factors, wholes({1, 0}), sides}, reals({1, 2}, {2, 1})},
  };
}

std::vector<Example> examples() {
  std::vector<Example> all = elementwise_examples();
  for (const Example& example : array_examples()) all.push_back(example);
  for (const Example& example : matrix_examples()) all.push_back(example);
  return all;
}

}  // namespace

TEST_CASE("The reference gives the value of each example") {
  for (const auto& [kind, inputs, expected, attributes] : examples()) {
    INFO(ir::info(kind).name);
    const Array actual = reference::evaluate(kind, inputs, attributes);
    if (ir::is_elementwise(kind) && has(kind, ir::Trait::kCostly) && expected.dtype() == DType::kFloat64 &&
        actual.shape() == expected.shape()) {
      // The C library may round the last place either way.
      for (int64_t i = 0; i < actual.size(); ++i) {
        const double wanted = expected.values<double>()[i];
        double& value = actual.values<double>()[i];
        if (std::isfinite(wanted) && std::abs(value - wanted) <= 1e-15 * std::abs(wanted)) value = wanted;
      }
    }
    require_equal(actual, expected);
  }
}

TEST_CASE("A sort gives the places of its values too, with equal ones in their order") {
  const std::array x = {reals({2, kNaN, 1, 2})};
  require_equal(reference::evaluate_all(kSort, x, {{"axis", 0}, {"descending", 0}})[1], wholes({2, 0, 3, 1}));
  require_equal(reference::evaluate_all(kSort, x, {{"axis", 0}, {"descending", 1}})[1], wholes({1, 0, 3, 2}));
}

TEST_CASE("Every op that comes as a request has a kernel on each device") {
  using enum ir::Trait;
  Draw draw(0);
  std::map<ir::OpKind, Example> requests;
  for (const Example& example : examples()) {
    // Planning leaves none of these, or puts them in regions.
    const bool is_known = example.kind == kConstant || example.kind == kShapeOf || example.kind == kTraining;
    const bool is_marker = has(example.kind, kMarker) && example.kind != kCheck;
    if (is_known || is_marker || has(example.kind, kElementwise | kRearrangement | kReduction)) continue;
    requests.emplace(example.kind, example);
  }
  for_each_device([&](Device& device) {
    for (const auto& [kind, example] : requests) {
      INFO(ir::info(kind).name);
      const Request request = make_request(draw, kind, example.inputs, example.attributes);
      if (has(kind, kMatrix) && device.stream() != nullptr) {
        REQUIRE_THROWS_WITH(device.compile(request), ContainsSubstring(std::string(ir::info(kind).name)));
        continue;
      }
      require_equal(run(device, request, example.inputs)[0], example.expected);
    }
  });
}

TEST_CASE("Every op has a kernel and an example, or needs a run to have a value") {
  const std::vector<Example> all = examples();
  for (int number = 0; number < ir::kOpKindCount; ++number) {
    const auto kind = static_cast<ir::OpKind>(number);
    INFO(ir::info(kind).name);
    if (has(kind, ir::Trait::kPlanned)) continue;  // The reference runs programs as they were written.
    if (has(kind, ir::Trait::kControlFlow | ir::Trait::kGiven)) {
      REQUIRE_THROWS_WITH(reference::evaluate(kind, {}, {}), ContainsSubstring("outside a run"));
    } else {
      REQUIRE(std::ranges::count(all, kind, &Example::kind) > 0);
    }
  }
}

TEST_CASE("Ops that fail say why") {
  const auto fails = [](ir::OpKind kind, const std::vector<Array>& inputs, const ir::Attributes& attributes,
                        const char* cause) {
    REQUIRE_THROWS_WITH(reference::evaluate(kind, inputs, attributes), ContainsSubstring(cause));
  };
  fails(kCheck, {number(1), flags({1, 0})}, {{"message", "too long"}}, "too long");
  fails(kGather, {reals({1, 2}), wholes({2})}, {{"axis", 0}, {"batch", 0}}, "index 2");
  fails(kGather, {empty({2, 0}), wholes({-3})}, {{"axis", 0}, {"batch", 0}}, "index -3");
  fails(kScatterAdd, {reals({1}), wholes({0})}, {{"axis", 0}, {"batch", 0}, {"sizes", List{0}}}, "index 0");
  fails(kWrapIndex, {wholes({0}), number(kLeast)}, {}, "index 0");
  fails(kLastOccurrence, {wholes({3})}, {{"sizes", List{3}}}, "index 3");
  fails(kWindowArgMax, {reals({1}, {1, 1, 1})}, window(1, 1, {1, 0}, {{"extent", List{1}}}), "padding");
  fails(kMatmul, {empty({1, 2}), empty({3, 1})}, {}, "cannot multiply");
}

}  // namespace refluent::kernels::testing
