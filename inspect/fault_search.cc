// Every float on the way to the target, in any block, gives a random sum of its elements to one vector. A weighted sum
// of that vector is differentiated by a distance that moves all inputs, and then by the weights, so a few runs test
// every value at once. The search walks back from the target for as long as it finds a source that fails too.
#include "inspect/fault_search.h"

#include <cmath>
#include <unordered_set>
#include <utility>

#include "backward/backward.h"
#include "control_flow/insert.h"
#include "graph/dependencies.h"
#include "graph/messages.h"
#include "graph/op_table.h"
#include "inspect/varied_copy.h"
#include "ops/ops.h"
#include "program/builder.h"

namespace refluent::inspect {
namespace {

using ir::Access;
using ir::Block;
using ir::Op;
using ir::Value;
using ir::Values;
using enum ir::OpKind;

constexpr double kEveryStep = 0x1p31;

bool has_own_gradient(const Op& op) { return op.kind == kCall && op.blocks.size() > 1; }

std::string explain_fault(const Op& op) {
  if (has_own_gradient(op)) return "Its gradient function is wrong, unless the feed lies at a kink of its body.";
  if (op.kind == kStopGradient) return "Finite differences see through it.";
  return "The feed may lie at a kink or a jump of it, or where its slope is too steep to measure.";
}

class Search {
 public:
  Search(const Program& program, const Fetch& target, const std::vector<Fetch>& inputs, Feed feed,
         const GradientCheckOptions& options)
      : copy_(program, options), feed_(std::move(feed)), target_(copy_.find(target)), distance_(copy_.new_input({})) {
    feed_[distance_.name()] = Array::scalar(0.0);
    for (const Fetch& input : inputs) copy_.vary(copy_.find(input), distance_);
    const ir::Liveness live(copy_.graph(), {target_});
    ir::walk(*copy_.graph().root(), [&](const Op& op) {
      std::ranges::copy_if(op.outputs, std::inserter(watched_, watched_.end()),
                           [&](const Value* value) { return live.contains(value) && is_float(value->type.dtype); });
    });

    const Variable sums = gather(*copy_.graph().root());
    const Variable weights = copy_.new_input(sums.shape());
    feed_[weights.name()] = Array::zeros(DType::kFloat64, sums.shape());
    std::ranges::fill(feed_[weights.name()].values<double>(), 1.0);
    const auto slope = [](const Variable& y, const Variable& x) {
      return gradients({y}, {x}, {.allow_unused = true})[0];
    };
    Variable summary = sum(sums * weights);
    lower_ = sums;
    for (int order = 1; order < options.order; ++order) summary = slope(summary, distance_);
    if (options.order > 1) lower_ = slope(summary, weights);
    slopes_ = slope(slope(summary, distance_), weights);
  }

  std::string run() {
    measure();
    if (!fails(target_)) return {};
    const Value* value = target_;
    std::string step;
    while (true) {
      const Op& op = *value->op;
      Values sources = op.inputs;
      // The targets of a gradient, and the version that an assignment replaces, are not its operands.
      if (op.kind == kGradient || op.kind == kAssign) sources.resize(1);
      sources.insert(sources.end(), op.captures.begin(), op.captures.end());
      const Value* source = first_failing(sources);
      if (source == nullptr && !has_own_gradient(op)) {
        if (ir::is_loop(op.kind) && first_failing(op.blocks[0]->results) != nullptr) {
          step += fmt::format(", in step {} of {}", stop_at_first_fault(op), describe(*op.source));
        }
        for (const Block* block : op.blocks) source = source != nullptr ? source : first_failing(block->results);
      }
      if (source == nullptr) {
        const bool is_part = op.blocks.empty() && op.source->function != info(op.kind).name;
        return fmt::format("The op at fault is {}{}{}. {}", is_part ? fmt::format("{}, in ", info(op.kind).name) : "",
                           describe(*op.source), step, explain_fault(op));
      }
      value = source;
    }
  }

 private:
  Variable variable(Value* value) const { return Access::variable(copy_.program(), value); }

  Variable append_to(Block& block, const std::function<Variable()>& build) const {
    Variable built;
    ir::insert_ops(copy_.graph(), block, std::ssize(block.ops), [&] {
      built = build();
      return ir::Replacements();
    });
    return built;
  }

  // The vector of the sums of a block's values, and of those within it. A leading zero keeps it from being empty.
  Variable gather(Block& block) {
    const auto zeros = [&] { return copy_.program().zeros({1}, DType::kFloat64); };
    Variables parts = {append_to(block, zeros)};
    ++count_;
    for (Op* op : std::vector(block.ops)) {
      Values outputs;
      std::ranges::copy_if(op->outputs, std::back_inserter(outputs), [&](Value* x) { return watched_.contains(x); });
      if (outputs.empty()) continue;
      for (Value* output : outputs) {
        places_[output] = count_++;
        const Variable x = variable(output);
        parts.push_back(append_to(block, [&] { return reshape(sum(x * copy_.direction(x.sizes())), {1}); }));
      }
      if (has_own_gradient(*op)) continue;
      for (Block* inner : op->blocks) parts.push_back(bring_out(*op, *inner, gather(*inner)));
    }
    return append_to(block, [&] { return concat(parts); });
  }

  // A loop's sums are added up over as many of its steps as a feed says.
  Variable bring_out(Op& op, Block& inner, const Variable& sums) {
    ir::Graph& graph = copy_.graph();
    if (ir::is_loop(op.kind)) {
      const Variable stacked = variable(ir::LoopEditor(graph, op).stack(Access::value(sums)));
      const Variable limit = limits_[&op] = copy_.new_input({});
      feed_[limit.name()] = Array::scalar(kEveryStep);
      return append_to(*op.parent, [&] {
        const Variable steps = arange(copy_.program(), stacked.size(0));
        const Variable counted = astype(ir::Loop(op).reverse ? flip(steps) : steps, DType::kFloat64) < limit;
        return sum(where(expand_dims(counted, 1), stacked, 0), {.axis = 0});
      });
    }
    const auto zeros = [&] { return copy_.program().zeros({sums.shape()[0]}, DType::kFloat64); };
    for (Block* block : op.blocks) {
      Value* result = Access::value(block == &inner ? sums : append_to(*block, zeros));
      block->results.push_back(result);
    }
    return variable(graph.add_output(&op, Access::value(sums)->type));
  }

  void measure() {
    const std::vector<double> centre = copy_.evaluate({lower_}, feed_);
    const std::vector<double> slopes = copy_.evaluate({slopes_}, feed_);
    fails_.assign(slopes.size(), true);
    for (const double step : kSteps) {
      const std::vector<double> estimates = copy_.differences({lower_}, feed_, distance_, step);
      for (size_t i = 0; i < slopes.size(); ++i) {
        // A value that is not finite itself, as a masked score is, has no slope to measure.
        const bool passes = copy_.excess(slopes[i], estimates[i], std::abs(centre[i]), step) <= 1;
        if (passes || !std::isfinite(centre[i])) fails_[i] = false;
      }
    }
  }

  bool fails(const Value* value) const { return places_.contains(value) && fails_[places_.at(value)]; }

  const Value* first_failing(const Values& values) const {
    const auto found = std::ranges::find_if(values, [&](const Value* value) { return fails(value); });
    return found == values.end() ? nullptr : *found;
  }

  // Carries spread a fault to every value of later steps, so those are left out. Returns the step, from 1.
  int64_t stop_at_first_fault(const Op& loop) {
    const auto fails_within = [&](double steps) {
      feed_[limits_.at(&loop).name()] = Array::scalar(steps);
      measure();
      return first_failing(loop.blocks[0]->results) != nullptr;
    };
    double passing = 0;
    double failing = 1;
    while (!fails_within(failing) && failing < kEveryStep) passing = std::exchange(failing, 2 * failing);
    while (failing - passing > 1) {
      const double middle = std::floor((passing + failing) / 2);
      (fails_within(middle) ? failing : passing) = middle;
    }
    fails_within(failing);
    return static_cast<int64_t>(failing);
  }

  VariedCopy copy_;
  Feed feed_;
  Value* target_;
  Variable distance_;
  std::unordered_set<const Value*> watched_;
  std::unordered_map<const Value*, size_t> places_;  // In the vector of sums.
  size_t count_ = 0;
  std::unordered_map<const Op*, Variable> limits_;
  Variable lower_;   // Each sum's derivative of one order less than is checked.
  Variable slopes_;  // And of that order.
  std::vector<bool> fails_;
};

}  // namespace

std::string find_faulty_op(const Program& program, const Fetch& target, const std::vector<Fetch>& inputs,
                           const Feed& feed, const GradientCheckOptions& options) {
  try {
    return Search(program, target, inputs, feed, options).run();
  } catch (const GradientError&) {
    return {};  // A value on the way may have no gradient, though the target has one.
  }
}

}  // namespace refluent::inspect
