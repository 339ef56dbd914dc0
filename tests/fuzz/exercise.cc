#include "tests/fuzz/exercise.h"

#include <algorithm>

#include "backward/backward.h"
#include "base/error.h"
#include "executor/executor.h"

namespace refluent::testing {
namespace {

// Varied, and valid as indices or axes more often than not.
Array sample(const Variable& variable) {
  Shape shape = variable.shape();
  std::ranges::replace(shape, kUnknown, 2);
  const Array array = Array::uninitialized(DType::kInt32, shape);
  std::ranges::generate(array.values<int32_t>(), [next = 0]() mutable { return ++next % 2; });
  return array.astype(variable.dtype());
}

void run(const Program& program, const Variables& fetches, const Scope& scope) {
  static const Executor executor({.threads = 1});
  Feed feed;
  for (const Variable& input : program.inputs()) feed[input.name()] = sample(input);
  try {
    executor.run(program, feed, {fetches.begin(), fetches.end()}, scope, {.poll = [] { throw Error("too long"); }});
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a program that cannot run can still be differentiated.
  }
}

Variables floats_among(Variables variables) {
  std::erase_if(variables, [](const Variable& variable) { return !is_float(variable.dtype()); });
  return variables;
}

}  // namespace

void exercise(const std::function<Program(const Scope&)>& load) {
  try {
    const Scope scope;
    const Program program = load(scope);
    to_string(program.clone({.for_test = true}));
    Variables sources = program.inputs();
    for (const Variable& parameter : program.parameters()) {
      if (!scope.contains(parameter.name())) scope.set(parameter.name(), sample(parameter));
      sources.push_back(parameter);
    }
    run(program, program.outputs(), scope);
    run(program, gradients(floats_among(program.outputs()), floats_among(sources), {.allow_unused = true}), scope);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer.
  }
}

}  // namespace refluent::testing
