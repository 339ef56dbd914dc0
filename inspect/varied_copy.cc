#include "inspect/varied_copy.h"

#include <cmath>

#include "base/random.h"
#include "control_flow/insert.h"
#include "graph/messages.h"
#include "kernels/communicator.h"
#include "ops/elementwise.h"
#include "program/builder.h"
#include "program/names.h"
#include "program/retype.h"

namespace refluent::inspect {
namespace {

using ir::Access;
using ir::Value;

// The rounding error of one evaluation, relative to the largest value in sight.
constexpr double kRounding = 2e-13;
constexpr double kSmallestScale = 1e-4;

Array widened(const Array& array) { return is_float(array.dtype()) ? array.astype(DType::kFloat64) : array; }

void widen(ir::Graph& graph) {
  for (Value& value : graph.values) {
    if (is_float(value.type.dtype)) value.type.dtype = DType::kFloat64;
  }
  ir::walk(*graph.root(), [](ir::Op& op) {
    // Its result is a copy, which would not move with the weak value that it stands for.
    if (ir::is_widening(op)) ir::make_identity(op);
    if (op.attributes.has("dtype") && is_float(parse_dtype(op.attributes.text("dtype"))))
      op.attributes.set("dtype", "float64");
    if (op.kind == ir::OpKind::kConstant) op.attributes.set("value", widened(op.attributes.array("value")));
  });
}

}  // namespace

VariedCopy::VariedCopy(const Program& original, const GradientCheckOptions& options)
    : program_(original.clone()), options_(options), executor_({.device = options.device}) {
  widen(graph());
  ir::walk(*graph().root(), [&](const ir::Op& op) { communicates_ |= op.kind == ir::OpKind::kAllReduce; });
  for (const std::string& name : options.scope.names()) scope_.set(name, widened(options.scope.get(name)));
}

ir::Graph& VariedCopy::graph() const { return *Access::graph(program_); }

Value* VariedCopy::find(const Fetch& fetch) const {
  const auto* variable = std::get_if<Variable>(&fetch.target);
  Value* value = variable != nullptr ? ir::counterpart(graph(), *Access::graph(*variable), Access::value(*variable))
                                     : ir::find_values(graph(), std::get<std::string>(fetch.target)).front();
  if (value->block != graph().root()) {
    ir::refuse(describe(value) + " lies inside a branch or a loop, and cannot be varied");
  }
  return value;
}

Variable VariedCopy::new_input(const Shape& shape) const {
  return program_.data(fmt::format("check@{}", graph().values.size()), shape, DType::kFloat64);
}

Variable VariedCopy::direction(const Sizes& sizes) {
  const Variable key = ir::scalar(program_, ir::fold_key(options_.seed, draws_++), DType::kInt64);
  const Variable uniform = ir::emit(program_, ir::OpKind::kRandom, {key}, {{"dtype", "float64"}}, sizes);
  return where(uniform < 0.5, -1.5, -0.5) + (2 * uniform);
}

Variable VariedCopy::vary(Value* value, const Variable& distance) {
  Variable moved;
  std::vector<ir::Op*>& ops = graph().root()->ops;
  const auto declaration = std::ranges::find(ops, Access::value(distance)->op);
  std::rotate(ops.begin(), declaration, declaration + 1);
  ir::insert_ops(graph(), *graph().root(), ir::place_of(*value->op) + 1, [&] {
    const Variable x = Access::variable(program_, value);
    moved = x + (distance * direction(x.sizes()));
    return ir::Replacements{{value, Access::value(moved)}};
  });
  return moved;
}

std::vector<double> VariedCopy::evaluate(const std::vector<Fetch>& fetches, const Feed& feed,
                                         bool check_numerics) const {
  const Executor executor = check_numerics ? Executor({.device = options_.device, .check_numerics = true}) : executor_;
  std::vector<double> numbers;
  for (const Array& array : executor.run(program_, feed, fetches, scope_, {.commit = false})) {
    // All ranks move at once, and a gradient through all_reduce is that of the sum of their targets.
    const Array total = array.copy();
    if (communicates_) kernels::communicator().all_reduce(total);
    std::ranges::copy(total.values<double>(), std::back_inserter(numbers));
  }
  return numbers;
}

std::vector<double> VariedCopy::differences(const std::vector<Fetch>& fetches, Feed feed, const Variable& distance,
                                            double step) const {
  feed[distance.name()] = Array::scalar(step);
  std::vector<double> slopes = evaluate(fetches, feed);
  feed[distance.name()] = Array::scalar(-step);
  const std::vector<double> behind = evaluate(fetches, feed);
  for (size_t i = 0; i < slopes.size(); ++i) slopes[i] = (slopes[i] - behind[i]) / (2 * step);
  return slopes;
}

double VariedCopy::excess(double slope, double estimate, double scale, double step) const {
  const double allowed = (options_.tolerance * std::abs(slope)) + (kRounding * std::max(scale, kSmallestScale) / step);
  return std::abs(slope - estimate) / allowed;
}

}  // namespace refluent::inspect
