// The passes must also match what the backward pass and the layers really build, or only the speed would tell.
#include <catch2/catch_test_macros.hpp>
#include <sstream>

#include "graph/printer.h"
#include "passes/pipeline.h"
#include "program/builder.h"
#include "refluent.h"

namespace refluent {
namespace {

// The optimised function that gives `results` from every input and parameter, with 5 for each unknown size.
std::string optimized(const Variables& results, const std::set<std::string>& disabled = {}) {
  const ir::Graph& graph = *ir::Access::graph(results[0]);
  passes::Fragment fragment{.graph = &graph};
  std::vector<passes::Fact> facts;
  for (ir::Op* op : graph.root()->ops) {
    if (op->kind != ir::OpKind::kData && op->kind != ir::OpKind::kParameter) {
      fragment.ops.push_back(op);
      continue;
    }
    fragment.arguments.push_back(op->output());
    std::ranges::replace(facts.emplace_back(op->output()->type).type.shape, kUnknown, 5);
  }
  for (const Variable& result : results) fragment.results.push_back(ir::Access::value(result));
  return to_string(*passes::optimize(fragment, facts, disabled)->root());
}

struct Count {
  int outside = 0;
  int in_blocks = 0;

  bool operator==(const Count&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Count& count) {
    return out << count.outside << " outside and " << count.in_blocks << " in blocks";
  }
};

Count count(const std::string& text, const std::string& op) {
  Count found;
  int64_t depth = 0;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.find("= " + op + "(") != std::string::npos) ++(depth == 0 ? found.outside : found.in_blocks);
    depth += std::ranges::count(line, '{') - std::ranges::count(line, '}');
  }
  return found;
}

struct Cell {
  Program program;
  Variable xs = program.data("xs", {-1, 4, 8});
  Variable h0 = program.data("h0", {4, 8});
  Variable w = program.data("w", {8, 8});

  Variable last(const ScanOptions& options = {}) const {
    const auto step = [&](const Variables& h, const Variables& x) {
      return LoopValues{{tanh(matmul(h[0], w) + x[0])}};
    };
    return scan(program, step, {h0}, {xs}, options).carries[0];
  }
};

TEST_CASE("the gradients of neighbouring slices are joined, not added") {
  const Variable x = Program().data("x", {4, 8});
  const Variable y = sin(slice(x, 1, {0, 4})) * cos(slice(x, 1, {4, 8}));
  const std::string text = optimized(gradients({y}, {x}));
  INFO(text);
  CHECK(count(text, "concat") == Count{1});
  CHECK(count(text, "add") == Count{});
}

TEST_CASE("a call's gradient shares the forward values, unless it is a recomputation") {
  const Program program;
  const Variable x = program.data("x", {4, 8});
  const Variable y = nn::softmax(x, -1);
  CHECK(count(optimized({y, gradients({y * y}, {x})[0]}), "exp") == Count{1});
  const Variable z = recompute(program, [](const Variables& in) { return Variables{exp(in[0])}; }, {x})[0];
  CHECK(count(optimized({z, gradients({z}, {x})[0]}), "exp") == Count{2});
}

TEST_CASE("a gradient loop repeats nothing costly, and leaves the weight's gradient until after it") {
  const Cell cell;
  const Variables slope = gradients({cell.last()}, {cell.w});
  CHECK(count(optimized(slope), "tanh") == Count{0, 1});
  CHECK(count(optimized(slope), "matmul") == Count{1, 2});
  CHECK(count(optimized(slope, {"merge_accumulations"}), "matmul") == Count{0, 3});
  const Count repeated = count(optimized(slope, {"keep_residuals"}), "tanh");
  CHECK(repeated.outside + repeated.in_blocks == 2);
}

TEST_CASE("an LSTM's training step has two products in its loops") {
  const Cell cell;
  const Variable w_ih = cell.program.data("w_ih", {32, 8});
  const Variable w_hh = cell.program.data("w_hh", {32, 8});
  const Variable hs = nn::lstm(cell.xs, {}, {}, w_ih, w_hh).hs;
  CHECK(count(optimized(gradients({hs * hs}, {cell.xs, w_ih, w_hh})), "matmul").in_blocks == 2);
}

TEST_CASE("no pass stores every step of a loop that recomputes") {
  Cell cell;
  cell.xs = cell.program.zeros({400, 4, 8});
  const auto stores_every_step = [&](bool recompute) {
    const std::string text = optimized(gradients({cell.last({.recompute = recompute})}, {cell.w}));
    return text.find("[400,") != std::string::npos || text.find("[20,20,") != std::string::npos;
  };
  CHECK(stores_every_step(false));
  CHECK_FALSE(stores_every_step(true));
}

}  // namespace
}  // namespace refluent
