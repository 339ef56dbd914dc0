#pragma once

#include "refluent.h"

namespace refluent::testing {

/// A training step with both kinds of loop, random draws, and updates that are made in place.
struct Training {
  Training() {
    const Variable w = program.parameter("w", {32, 32});
    const auto step = [&](const Variables& h, const Variables& x) {
      return LoopValues{{tanh(matmul(h[0], w) + x[0])}};
    };
    const Variables h = scan(program, step, {program.zeros({8, 32})}, {program.data("x", {-1, 8, 32})}).carries;
    const auto halve = [](const Variables& value) { return LoopValues{{value[0] * value[0] / 2}}; };
    const auto is_large = [](const Variables& value) { return max(value[0]) > 1e-3; };
    loss = sum(while_loop(program, is_large, halve, {h[0] + 0.5}).carries[0] * random::uniform(program, {8, 32}));
    optim::Adam({.lr = 1e-6}).minimize(loss);
  }

  Program program;
  Variable loss;
  Feed feed = {{"x", Array::zeros(DType::kFloat32, {6, 8, 32})}};
};

inline std::map<std::string, Array> values_in(const Scope& scope) {
  std::map<std::string, Array> values;
  for (const std::string& name : scope.names()) values[name] = scope.get(name);
  return values;
}

}  // namespace refluent::testing
