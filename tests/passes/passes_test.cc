// A pass that stops matching fails no numerical test, so these look at the printed IR.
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
  Variable u = program.data("u", {8, 8});

  LoopValues run(const std::function<LoopValues(const Variable&, const Variable&)>& step,
                 const ScanOptions& options = {}) const {
    return scan(program, [&](const Variables& h, const Variables& x) { return step(h[0], x[0]); }, {h0}, {xs}, options);
  }
  Variable last(const ScanOptions& options = {}) const {
    return run([&](const Variable& h, const Variable& x) { return LoopValues{{tanh(matmul(h, w) + x)}}; }, options)
        .carries[0];
  }
};

TEST_CASE("sizes become numbers, and no-ops and repetitions go") {
  const Program program;
  const Variable x = program.data("x", {-1, 3});
  const Variable y = reshape(exp(x * 1 + 0), {x.size(0), 3}) + pow(exp(x), 2);
  const std::string text = optimized({y});
  INFO(text);
  CHECK(count(text, "exp") == Count{1});
  CHECK(count(text, "multiply") == Count{1});
  for (const char* gone : {"shape_of", "reshape", "pow", "identity"}) CHECK(count(text, gone) == Count{});
  CHECK(count(text, "add") == Count{1});
  CHECK(count(optimized({y}, {"simplify"}), "add") == Count{2});
}

TEST_CASE("a product with zero stays, since it may be a NaN") {
  CHECK(count(optimized({Program().data("x", {3}) * 0}), "multiply") == Count{1});
}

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

TEST_CASE("what does not change leaves a loop, but not a branch, nor a loop that may not run if it can fail") {
  const Cell cell;
  const Variable at = cell.program.data("at", {4}, DType::kInt64);
  const Variable flag = cell.program.data("flag", {}, DType::kBool);
  const auto step = [&](const Variables& h) { return LoopValues{{h[0] + take(exp(cell.w), at, 0)}}; };
  const auto goes_on = [](const Variables& h) { return sum(h[0]) < 9; };
  const std::string text = optimized(while_loop(cell.program, goes_on, step, {cell.h0}).carries);
  INFO(text);
  CHECK(count(text, "exp") == Count{1, 0});
  CHECK(count(text, "gather") == Count{0, 1});
  const Variables chosen = cond(flag, [&] { return Variables{exp(cell.w)}; }, [&] { return Variables{cell.w}; });
  CHECK(count(optimized(chosen), "exp") == Count{0, 1});
}

TEST_CASE("the input's projection moves before a loop, and the output's after it") {
  const Cell cell;
  const Variables outputs = cell.run([&](const Variable& h, const Variable& x) {
                                  const Variable next = tanh(matmul(x, cell.u) + matmul(h, cell.w));
                                  return LoopValues{{next}, {matmul(next, cell.u)}};
                                })
                                .outputs;
  CHECK(count(optimized(outputs), "matmul") == Count{2, 1});
  CHECK(count(optimized(outputs, {"hoist_inputs"}), "matmul") == Count{1, 2});
  CHECK(count(optimized(outputs, {"sink_outputs"}), "matmul") == Count{1, 2});
}

TEST_CASE("a product with a concatenation is split, so that the input's part can move") {
  const Cell cell;
  const Variable both = cell.program.data("both", {16, 8});
  const Variables last = cell.run([&](const Variable& h, const Variable& x) {
                               return LoopValues{{tanh(matmul(concat({x, h}, 1), both))}};
                             })
                             .carries;
  CHECK(count(optimized(last), "matmul") == Count{1, 1});
  CHECK(count(optimized(last), "concat") == Count{});
  CHECK(count(optimized(last, {"split_products"}), "concat") == Count{0, 1});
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

TEST_CASE("a large stack that is only summed is never stored") {
  Cell cell;
  cell.xs = cell.program.zeros({1000000, 4, 8});
  const auto step = [&](const Variable& h, const Variable&) { return LoopValues{{sin(h)}, {h}}; };
  const Variable total = sum(square(cell.run(step).outputs[0]));
  CHECK(optimized({total}).find("[1000000,") == std::string::npos);
  CHECK(optimized({total}, {"sum_in_loops"}).find("[1000000,") != std::string::npos);
}

}  // namespace
}  // namespace refluent
