// What only C++ has: option structs, the caller's line, and optimizers of one's own. The numbers are checked from
// Python, against PyTorch and against finite differences.
#include "nn/nn.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "backward/backward.h"
#include "executor/executor.h"
#include "ops/ops.h"

namespace refluent {
namespace {

using Catch::Matchers::ContainsSubstring;

/// Steps against the sign of the sum of all gradients so far.
class SignDescent : public optim::Optimizer {
 public:
  explicit SignDescent(double lr) : Optimizer({.kind = "SignDescent", .lr = lr}) {}

 private:
  Variable update(const Step& step) const override {
    const Variable total = step.state("total");
    return step.parameter - sign(Step::store(total, total + step.gradient)) * step.factor(step.lr);
  }
};

TEST_CASE("a weight is packed before a loop whose steps have no addresses yet") {
  const Program program;
  const Variable xs = program.data("xs", {2, 3, 3});
  const Variable w_hh = program.parameter("w_hh", {15, 5});
  const Variable h = nn::gru(xs, {}, program.parameter("w_ih", {15, 3}), w_hh).h;
  const Variable slope = max(abs(gradients({h}, {xs, w_hh})[0]));
  const Feed feed = {{"xs", Array::of(std::vector<float>(18, 0.5), {2, 3, 3})}};
  const auto on = [&](const char* device) {
    return Executor({.device = device}).run(program, feed, {slope}, {})[0].item<float>();
  };
  CHECK(on("cpu") > 0);
  CHECK(std::abs(on("cpu") - on("reference")) < 1e-6);
}

TEST_CASE("an option is one value for all axes, one for each, or a rule") {
  const Program program;
  const Variable x = program.data("x", {-1, 2, 8, 9});
  const Variable filter = program.parameter("filter", {4, 2, 3, 3});
  CHECK(nn::conv2d(x, filter).shape() == Shape{-1, 4, 6, 7});
  CHECK(nn::conv2d(x, filter, {}, {.stride = 2, .padding = 0}).shape() == Shape{-1, 4, 3, 4});
  CHECK(nn::conv2d(x, filter, {}, {.stride = {2, 1}, .padding = {0, 1}}).shape() == Shape{-1, 4, 3, 9});
  CHECK(nn::conv2d(x, filter, {}, {.padding = "same", .dilation = 2}).shape() == Shape{-1, 4, 8, 9});
  CHECK(nn::max_pool2d(x, {2, 4}, {.ceil_mode = true}).shape() == Shape{-1, 2, 4, 3});
  CHECK(nn::adaptive_max_pool2d(x, {kUnknown, 2}).shape() == Shape{-1, 2, 8, 2});
  CHECK(nn::interpolate(x, {.scale_factor = {0.5, 2}}).shape() == Shape{-1, 2, 4, 18});
  CHECK(nn::interpolate(x, {.size = {x.size(0), 3}}).shape() == Shape{-1, 2, -1, 3});
}

TEST_CASE("a refusal names the layer and its caller's line") {
  const Program program;
  const Variable x = program.data("x", {2, 3});
  const auto here = [](Location at = Location::current()) { return "nn_test.cc:" + std::to_string(at.line()); };
  CHECK_THROWS_WITH(nn::linear(x, {}), ContainsSubstring("linear at " + here() + ": the weight is missing"));
  CHECK_THROWS_WITH(nn::mse_loss(x, {}), ContainsSubstring("mse_loss at " + here()));
  CHECK_THROWS_WITH(nn::max_pool2d(x, 2), ContainsSubstring("max_pool2d at " + here()));
  CHECK_THROWS_WITH(optim::SGD().apply_gradients({{x, x}}), ContainsSubstring("apply_gradients at " + here()));
}

TEST_CASE("ops within a layer's blocks keep the layer's line") {
  const Program program;
  const Variable mean = program.parameter("mean", {1});
  const Variable variance = program.parameter("variance", {1});
  nn::batch_norm(program.data("x", {-1, 1}), mean, variance, {}, {}, {.training = true});
  const Feed one_row = {{"x", Array::zeros(DType::kFloat32, {1, 1})}};
  CHECK_THROWS_WITH(Executor().run(program, one_row, {}, Scope()), ContainsSubstring("batch_norm at nn_test.cc"));
}

TEST_CASE("a new optimizer defines only its update") {
  const Program program;
  const Variable w = program.parameter("w", {}, {.init = 1});
  SignDescent(0.25).minimize(square(w));
  const Scope scope;
  for (int step = 0; step < 2; ++step) Executor().run(program, {}, {}, scope);
  CHECK(scope.get("w").item<float>() == 0.5F);
  CHECK(scope.get("w@SignDescent.total").item<float>() == 3.5F);
  CHECK(program.parameters().size() == 1);
}

}  // namespace
}  // namespace refluent
