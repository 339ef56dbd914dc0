#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <set>

#include "graph/op_table.h"
#include "program/builder.h"
#include "refluent.h"

namespace refluent {
namespace {

using Catch::Matchers::ContainsSubstring;
using ir::Integers;
using enum ir::OpKind;

// Builds one op of each kind from inputs whose elements lie in (0.1, 0.9).
class Sample {
 public:
  Variable build(ir::OpKind kind) {
    const ir::Attributes window = {{"strides", Integers{2}}, {"dilations", Integers{1}}, {"padding", Integers{1, 0}}};
    const auto windowed = [&](const std::string& name, const ir::Attribute& value) {
      ir::Attributes attributes = window;
      attributes.set(name, value);
      return attributes;
    };
    const auto make = [&](const Variables& operands, const ir::Attributes& attributes = {}) {
      return ir::emit(program, kind, operands, attributes);
    };
    const auto sized = [&](const Variables& operands, const ir::Attributes& attributes, const Sizes& sizes) {
      return ir::emit(program, kind, operands, attributes, sizes);
    };
    Variable x = floats({2, 3});
    Variable at = program.constant(Array::of<int64_t>({2, -3, 2}));
    switch (kind) {
      case kData:
        return x;
      case kParameter:
        return program.parameter("w", {2}, {.dtype = DType::kFloat64, .init = 0.5});
      case kRandomKey:
      case kTraining:
        return make({});
      case kConstant:
        return at;
      case kIota:
        return sized({}, {}, {3});
      case kRandom:
        return sized({ir::fresh_random_key(program)}, {{"dtype", "float64"}}, {3});
      case kAssign:
        return make({stop_gradient(floats({2})), build(kParameter)}, {{"name", "w"}});
      case kBarrier:
        return make({x}, {{"tag", 1}});
      case kCheck:
        return check(x, x > 0, "not positive");
      case kAsType:
        return make({x}, {{"dtype", "float64"}});
      case kBitcast:
        return make({at + 0x4000000000000000}, {{"dtype", "float64"}});
      case kAcosh:
        return make({x + 1});
      case kInvert:
        return make({at});
      case kAnd:
      case kOr:
      case kXor:
      case kShiftLeft:
      case kShiftRight:
      case kFoldKey:
      case kThreefry:
        return make({at, at});
      case kWhere:
        return make({x > 0.5, x, floats({3})});
      case kReshape:
        return sized({x}, {}, {3, -1});
      case kBroadcastTo:
        return sized({x}, {}, {2, 2, 3});
      case kReduceTo:
        return sized({x}, {}, {3});
      case kPermute:
        return make({floats({2, 3, 4})}, {{"axes", Integers{1, 2, 0}}});
      case kSlice:
        return sized({x}, {{"axis", 1}, {"step", -2}}, {2, 2});
      case kUnslice:
        return sized({x}, {{"axis", 1}, {"step", 2}}, {1, 7});
      case kConcat:
        return make({x, floats({2, 1}), x}, {{"axis", 1}});
      case kSum:
      case kMax:
      case kMin:
        return make({x}, {{"axes", Integers{1}}});
      case kShapeOf:
      case kArgMax:
      case kArgMin:
      case kCumulativeSum:
      case kCumulativeProd:
      case kSort:
        return make({x}, {{"axis", 1}});
      case kSearchSorted:
        return make({floats({1}), x});
      case kGather:
        return make({x, at}, {{"axis", 1}, {"batch", 0}});
      case kScatterAdd:
        return sized({x, at}, {{"axis", 1}, {"batch", 0}}, {4});
      case kAddAt:
        return make({floats({2, 4}), x, at}, {{"axis", 1}, {"batch", 0}});
      case kSetAt:
        return make({floats({4, 2}), floats({3, 2}), at});
      case kWrapIndex:
        return make({at, Size(3).in(program)});
      case kLastOccurrence:
        return sized({abs(at)}, {}, {4});
      case kMatmul:
        return make({floats({2, 1, 2, 3}), floats({1, 3, 3, 2})});
      case kConv:
        return make({floats({2, 4, 5}), floats({6, 2, 3})}, windowed("groups", 2));
      case kConvInputGradient:
        return sized({floats({2, 6, 2}), floats({6, 2, 3})}, windowed("groups", 2), {5});
      case kConvFilterGradient:
        return sized({floats({2, 4, 5}), floats({2, 6, 2})}, windowed("groups", 2), {3});
      case kWindowArgMax:
        return make({floats({2, 4, 5})}, windowed("extent", Integers{2}));
      case kPolygamma:
        return make({ir::scalar(program, 1, DType::kFloat64), x});
      case kCholesky:
      case kEigh:
        return make({definite()});
      case kSolveTriangular:
        return make({definite(), x});
      case kSolve: {
        const Variable matrix = definite();
        const Variables factors = ir::emit_all(kLu, {matrix}, {});
        return make({matrix, factors[0], factors[1], x});
      }
      case kScan:
      case kWhile:
      case kCond:
      case kCall:
        return control_flow(kind, x);
      default:
        return ir::info(kind).operands == 2 ? make({x, floats({3})}) : make({x});
    }
  }

  Program program;
  Feed feed;

 private:
  Variable floats(const Shape& shape) {
    const std::string name = "x" + std::to_string(feed.size());
    const Array& array = feed[name] = Array::uninitialized(DType::kFloat64, shape);
    for (double& element : array.values<double>()) element = 0.1 + (0.8 * (phase_ = std::fmod(phase_ + 0.618034, 1)));
    return program.data(name, Shape(shape.size(), kUnknown), DType::kFloat64);
  }

  Variable definite() { return floats({2, 2}) + eye(program, 2); }

  Variable control_flow(ir::OpKind kind, const Variable& x) const {
    const auto function = [&](const Variables& given) { return Variables{sin(given[0] * x)}; };
    const auto step = [&](const Variables& given, const auto&...) { return LoopValues{function(given)}; };
    if (kind == kScan) return scan(program, step, {x}, {}, {.length = 3}).carries[0];
    if (kind == kCall) return recompute(program, function, {x})[0];
    const auto is_large = [](const Variables& given) { return sum(given[0]) > 1; };
    if (kind == kWhile) return while_loop(program, is_large, step, {x}).carries[0];
    return cond(is_large({x}), [&] { return function({x}); }, [&] { return Variables{x}; })[0];
  }

  double phase_ = 0;
};

TEST_CASE("every op runs on each device, and has a gradient that is right to third order or a refusal") {
  std::set<std::string_view> refused;
  for (int i = 0; i < ir::kOpKindCount; ++i) {
    const auto kind = static_cast<ir::OpKind>(i);
    if (ir::has(kind, ir::Trait::kPlanned)) continue;  // No program holds one, so none is differentiated.
    INFO(ir::info(kind).name);
    Sample sample;
    const Variable result = sample.build(kind);
    REQUIRE(ir::Access::value(result)->op->kind == kind);
    const Variable target = sin(astype(result, DType::kFloat64));
    const auto on = [&](const char* device) {
      return Executor({.device = device}).run(sample.program, sample.feed, {sum(target)}, {})[0].item<double>();
    };
    CHECK_THAT(on("cpu"), Catch::Matchers::WithinAbs(on("reference"), 1e-12));

    std::vector<Fetch> inputs;
    Variables candidates = sample.program.inputs();
    for (const Variable& parameter : sample.program.parameters()) candidates.push_back(parameter);
    for (const Variable& input : candidates) {
      try {
        gradients({target}, {input});
        inputs.emplace_back(input);
      } catch (const GradientError&) {  // NOLINT(bugprone-empty-catch): `refused` is checked below.
      }
    }
    if (inputs.empty() && is_float(result.dtype())) refused.insert(ir::info(kind).name);
    // A new version of a parameter is a leaf, so moving the stored value does not move it.
    if (!inputs.empty() && kind != kAssign) CHECK_NOTHROW(check_gradients(sample.program, target, inputs, sample.feed));
  }
  CHECK(refused == std::set<std::string_view>{"bitcast", "ceil", "floor", "floor_divide", "random", "round", "sign",
                                              "stop_gradient", "trunc"});
}

TEST_CASE("a refusal gives the caller's own line") {
  const Program program;
  const Variable w = program.parameter("w", {});
  const int line = __LINE__ + 1;
  const Variable rounded = floor(w * 3);
  CHECK_THROWS_WITH(optim::SGD().minimize(rounded * rounded),
                    ContainsSubstring("floor at backward_test.cc:" + std::to_string(line)));
}

TEST_CASE("a StaticRNN trains a weight that is used only outside it") {
  const Program program;
  const Variable x = program.data("x", {-1});
  const Variable y = program.parameter("w", {}, {.init = 3}) * 2;
  const StaticRNN rnn(program, [&](Step& step) {
    const Variable h = step.memory(program.zeros({}));
    const Variable next = (h * step.input(x)) + y;
    step.update(h, next);
    step.output(next);
  });
  optim::SGD({.lr = 0.25}).minimize(sum(rnn.output()));
  const Scope scope;
  const auto fetched = Executor().run(program, {{"x", Array::of<float>({9, 2, 3})}}, {"w@GRAD"}, scope);
  CHECK(fetched[0].item<float>() == 2 * (1 + 3 + 10));
  CHECK(scope.get("w").item<float>() == -4);
}

}  // namespace
}  // namespace refluent
