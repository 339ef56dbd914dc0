// Each input x becomes x + t * direction, for a new scalar input t of its own. A random weighting of the target is then
// a function of a few scalars, and so is a random weighting of its derivatives by them, and so on at each order.
#include "inspect/gradient_check.h"

#include <array>
#include <cmath>

#include "backward/backward.h"
#include "backward/diagnosis.h"
#include "graph/builder.h"
#include "graph/edits.h"
#include "graph/messages.h"
#include "graph/names.h"
#include "graph/random.h"
#include "kernels/communicator.h"
#include "ops/elementwise.h"
#include "ops/reduction.h"

namespace refluent {
namespace {

using ir::Access;
using ir::Value;

// The best step depends on the curvature, and on how near a kink lies. A wrong derivative fails at all of them.
constexpr std::array kSteps = {1e-5, 1e-6, 1e-7, 1e-4};
// The rounding error of one evaluation, relative to the largest value in sight.
constexpr double kRounding = 2e-13;
constexpr double kSmallestScale = 1e-4;

Array widened(const Array& array) { return array.dtype() == DType::kFloat32 ? array.astype(DType::kFloat64) : array; }

void widen(ir::Graph& graph) {
  for (Value& value : graph.values) {
    if (value.type.dtype == DType::kFloat32) value.type.dtype = DType::kFloat64;
  }
  ir::walk(*graph.root(), [](ir::Op& op) {
    if (op.attributes.has("dtype") && op.attributes.text("dtype") == "float32") op.attributes.set("dtype", "float64");
    if (op.kind == ir::OpKind::kConstant) op.attributes.set("value", widened(op.attributes.array("value")));
  });
}

Value* find_in_copy(ir::Graph& copy, const Fetch& fetch) {
  Value* value = nullptr;
  if (const auto* variable = std::get_if<Variable>(&fetch.target)) {
    value = ir::counterpart(copy, *Access::graph(*variable), Access::value(*variable));
  } else {
    value = ir::find_values(copy, std::get<std::string>(fetch.target)).front();
  }
  if (value->block != copy.root())
    ir::refuse(describe(value) + " lies inside a branch or a loop, and cannot be varied");
  return value;
}

class Check {
 public:
  Check(const Program& program, const GradientCheckOptions& options)
      : program_(program.clone()),
        graph_(*Access::graph(program_)),
        options_(options),
        executor_({.device = options.device}) {
    widen(graph_);
    ir::walk(*graph_.root(), [&](const ir::Op& op) { communicates_ |= op.kind == ir::OpKind::kAllReduce; });
    for (const std::string& name : options.scope.names()) scope_.set(name, widened(options.scope.get(name)));
  }

  void build(const Fetch& target, const std::vector<Fetch>& inputs) {
    target_ = find_in_copy(graph_, target);
    for (const Fetch& input : inputs) inputs_.push_back(find_in_copy(graph_, input));
    const ir::Diagnosis diagnosis(graph_, {target_});
    for (const Value* input : inputs_) {
      if (diagnosis.verdict(input) != ir::Verdict::kExists) throw GradientError(diagnosis.message(input));
      const bool stopped = diagnosis.paths().has(input, ir::Path::kStopped);
      stops_.push_back(stopped ? diagnosis.paths().witness(input, ir::Path::kStopped) : nullptr);
    }

    Variable varied = Access::variable(program_, target_);
    for (Value* input : inputs_) {
      const Variable moved = vary(input);
      if (input == target_) varied = moved;
    }
    Variable summary = sum(varied * direction(varied.sizes()));
    for (int order = 0; order < options_.order; ++order) {
      summaries_.emplace_back(summary);
      Variable next;
      for (const Variable& slope : gradients({summary}, distances_)) {
        slopes_.emplace_back(slope);
        next = next.valid() ? next + (slope * direction({})) : slope;
      }
      summary = next;
    }
  }

  std::vector<double> run(Feed feed) const {
    for (const Variable& distance : distances_) feed[distance.name()] = Array::scalar(0.0);
    const std::vector<double> slopes = evaluate(slopes_, feed);
    const std::vector<double> centre = evaluate(summaries_, feed);

    std::vector<double> worst(options_.order);
    for (size_t input = 0; input < inputs_.size(); ++input) {
      std::vector<std::vector<double>> estimates;
      double scale = kSmallestScale;
      for (size_t order = 0; order < worst.size(); ++order) {
        const double slope = slopes[(order * inputs_.size()) + input];
        scale = std::max(scale, std::abs(centre[order]));
        double excess = INFINITY;
        for (size_t i = 0; i < kSteps.size() && !(excess <= 1); ++i) {
          if (i == estimates.size()) estimates.push_back(differences(feed, input, kSteps.at(i)));
          const double allowed = (options_.tolerance * std::abs(slope)) + (kRounding * scale / kSteps.at(i));
          excess = std::abs(slope - estimates[i][order]) / allowed;
        }
        if (!(excess <= 1)) report(input, order + 1, slope, estimates[0][order]);
        worst[order] = std::max(worst[order], excess);
      }
    }
    return worst;
  }

 private:
  // Elements whose magnitudes lie in [0.5, 1.5), so that none is overlooked.
  Variable direction(const Sizes& sizes) {
    const Variable key = ir::scalar(program_, ir::fold_key(options_.seed, draws_++), DType::kInt64);
    const Variable uniform = ir::emit(program_, ir::OpKind::kRandom, {key}, {{"dtype", "float64"}}, sizes);
    return where(uniform < 0.5, -1.5, -0.5) + (2 * uniform);
  }

  Variable vary(Value* input) {
    std::vector<ir::Op*>& ops = graph_.root()->ops;
    const auto end = std::ssize(ops);
    const Variable x = Access::variable(program_, input);
    const Variable distance = program_.data(fmt::format("distance@{}", graph_.values.size()), {}, DType::kFloat64);
    Variable moved = x + (distances_.emplace_back(distance) * direction(x.sizes()));
    const auto first_user = std::ranges::find(ops, input->op) + 1;
    const ir::Replacements replacement = {{input, Access::value(moved)}};
    for (auto op = first_user; op != ops.begin() + end; ++op) replace_uses(**op, replacement);
    std::rotate(first_user, ops.begin() + end, ops.end());
    return moved;
  }

  std::vector<double> evaluate(const std::vector<Fetch>& scalars, const Feed& feed) const {
    std::vector<double> numbers;
    for (const Array& array : executor_.run(program_, feed, scalars, scope_, {.commit = false})) {
      // All ranks move at once, and a gradient through all_reduce is that of the sum of their targets.
      const Array total = array.copy();
      if (communicates_) kernels::communicator().all_reduce(total);
      numbers.push_back(total.item<double>());
    }
    return numbers;
  }

  // The central difference of each order's summary.
  std::vector<double> differences(Feed feed, size_t input, double step) const {
    Array& distance = feed[distances_[input].name()] = Array::scalar(step);
    std::vector<double> slopes = evaluate(summaries_, feed);
    distance = Array::scalar(-step);
    const std::vector<double> behind = evaluate(summaries_, feed);
    for (size_t i = 0; i < slopes.size(); ++i) slopes[i] = (slopes[i] - behind[i]) / (2 * step);
    return slopes;
  }

  [[noreturn]] void report(size_t input, size_t order, double slope, double estimate) const {
    std::string hint = "Is the feed at a kink or a jump, or is a custom gradient wrong?";
    if (stops_[input] != nullptr)
      hint += fmt::format(" Finite differences also see through the stop_gradient in {}.",
                          describe(*stops_[input]->source));
    if (!std::isfinite(slope) || !std::isfinite(estimate))
      hint = "Run the program with check_numerics to find the cause.";
    throw GradientError(
        fmt::format("the derivative of order {} of {} with respect to {} is {:.9g} along a random direction, but "
                    "finite differences "
                    "give {:.9g}.\n  {}",
                    order, describe(target_), describe(inputs_[input]), slope, estimate, hint));
  }

  Program program_;
  ir::Graph& graph_;
  const GradientCheckOptions& options_;
  Executor executor_;
  Scope scope_;
  Value* target_ = nullptr;
  ir::Values inputs_;
  std::vector<const ir::Op*> stops_;
  Variables distances_;
  std::vector<Fetch> summaries_;  // By order.
  std::vector<Fetch> slopes_;     // Of each summary, by each distance.
  int64_t draws_ = 0;
  bool communicates_ = false;
};

}  // namespace

std::vector<double> check_gradients(const Program& program, const Fetch& target, const std::vector<Fetch>& inputs,
                                    const Feed& feed, const GradientCheckOptions& options) {
  const ir::Site site("check_gradients", "", 0);
  if (options.order < 1) ir::refuse(fmt::format("the order must be at least 1, not {}", options.order));
  if (inputs.empty()) ir::refuse("the list of inputs is empty");
  Check check(program, options);
  check.build(target, inputs);
  return check.run(feed);
}

}  // namespace refluent
