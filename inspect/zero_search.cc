// Walks from a parameter towards the loss, for as long as the gradients on the way are zero. Each op at which the walk
// stops received a gradient, and passed on none.
#include "inspect/zero_search.h"

#include <fmt/ranges.h>

#include <cmath>
#include <deque>
#include <set>

#include "graph/messages.h"
#include "graph/op_table.h"
#include "graph/users.h"

namespace refluent::inspect {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

int loops_around(const ir::Block* block) {
  int count = 0;
  for (; block->owner != nullptr; block = block->parent) count += ir::is_loop(block->owner->kind) ? 1 : 0;
  return count;
}

// One step of one loop, counted in the order that the steps run. With no loop, every step.
struct Moment {
  const Op* loop = nullptr;
  int64_t step = 0;

  auto operator<=>(const Moment&) const = default;
};

// What a value held, over all of its steps or at one of them.
struct Range {
  Range(const Fetched& fetched, const Value* value, const Moment& moment) : moment_(moment) {
    const ir::Block* block = value->block;
    while (block->owner != nullptr && block->owner != moment.loop) block = block->parent;
    include(fetched, block->owner == nullptr ? -1 : loops_around(block->parent));
  }

  bool is_zero() const { return !has_nan && (count == 0 || (least == 0 && greatest == 0)); }

  int64_t count = 0;
  double least = INFINITY;
  double greatest = -INFINITY;
  bool has_nan = false;

 private:
  // Only the moment's step along `axis` counts, unless `axis` is negative.
  void include(const Fetched& fetched, int axis) {
    for (int64_t i = 0; i < std::ssize(fetched.steps); ++i) {
      if (axis != 0 || i == place_among(std::ssize(fetched.steps))) include(fetched.steps[i], axis - 1);
    }
    if (!fetched.valid() || fetched.size() == 0) return;
    const int64_t steps = axis < 0 ? 1 : fetched.shape()[axis];
    if (axis >= 0 && moment_.step >= steps) return;
    const int64_t length = element_count({fetched.shape().begin() + std::max(axis + 1, 0), fetched.shape().end()});
    for (int64_t first = axis < 0 ? 0 : place_among(steps) * length; first < fetched.size(); first += steps * length) {
      const Array part(fetched.dtype(), {length}, fetched.bytes() + (first * size_of(fetched.dtype())));
      const Array numbers = part.astype(DType::kFloat64);
      for (const double number : numbers.values<double>()) {
        least = std::min(least, number);
        greatest = std::max(greatest, number);
        has_nan |= std::isnan(number);
      }
      count += length;
    }
  }

  int64_t place_among(int64_t steps) const {
    return moment_.loop->attributes.flag("reverse") ? steps - 1 - moment_.step : moment_.step;
  }

  Moment moment_;
};

struct Culprit {
  const Op* op;
  const Value* operand;  // Whose gradient is zero.
  const Value* input;    // Where the path entered the user's call that the op belongs to.
  Moment moment;
};

class Search {
 public:
  Search(const ir::Graph& graph, Value* loss, const ir::Values& parameters, const Evaluate& evaluate) : users_({loss}) {
    std::unordered_map<const Value*, const Value*> gradient_of;
    for (const ir::NamedGradient& entry : graph.gradients) gradient_of[entry.of] = entry.gradient;
    std::vector<const Value*> values = users_.smoothly_after(parameters);
    std::erase_if(values, [&](const Value* value) { return !gradient_of.contains(value); });
    std::vector<const Value*> wanted;
    for (const Value* value : values) wanted.push_back(gradient_of[value]);
    std::vector<Fetched> fetched = evaluate(wanted);
    for (size_t i = 0; i < values.size(); ++i) gradients_[values[i]] = std::move(fetched[i]);
  }

  std::vector<Culprit> from(const Value* parameter) const {
    std::vector<Culprit> culprits;
    std::vector<Culprit> loops;
    std::set<std::pair<const Value*, Moment>> seen;
    for (std::deque<Visit> pending = {{parameter, parameter, {}}}; !pending.empty(); pending.pop_front()) {
      const Visit visit = pending.front();
      for (const ir::Users::Use& use : users_.of(visit.value)) {
        const std::optional<Moment> moment = use.is_smooth() ? moment_after(visit, use) : std::nullopt;
        if (!moment) continue;
        const Op* maker = visit.value->op;
        const Value* input = maker == nullptr || maker->source == use.op->source ? visit.input : visit.value;
        const Culprit culprit{use.op, visit.value, input, visit.moment};
        const bool leaves_loop = ir::is_loop(use.op->kind) && use.user->op == use.op;
        if (leaves_loop && took_no_steps(visit.value, *use.op)) {
          culprits.push_back(culprit);
        } else if (has_gradient(use.user, *moment)) {
          // A loop's result also gathers gradients from other steps, so an op within the loop is the better answer.
          (leaves_loop ? loops : culprits).push_back(culprit);
        } else if (seen.emplace(use.user, *moment).second) {
          pending.push_back({use.user, input, *moment});
        }
      }
    }
    return culprits.empty() ? loops : culprits;
  }

  bool took_no_steps(const Value* result, const Op& loop) const {
    const auto found = gradients_.find(result);
    if (result->block != loop.blocks[0] || found == gradients_.end() || !found->second.valid()) return false;
    return found->second.shape()[loops_around(loop.parent)] == 0;
  }

 private:
  struct Visit {
    const Value* value;
    const Value* input;
    Moment moment;
  };

  bool has_gradient(const Value* value, const Moment& moment) const {
    const auto found = gradients_.find(value);
    return found != gradients_.end() && !Range(found->second, value, moment).is_zero();
  }

  // An initial value reaches only the first step, so from there the walk goes step by step. It ends after the last.
  std::optional<Moment> moment_after(const Visit& visit, const ir::Users::Use& use) const {
    if (!ir::is_loop(use.op->kind)) return visit.moment;
    if (use.user->op == use.op) return visit.moment.loop == use.op ? Moment() : visit.moment;
    const ir::Loop loop(*use.op);
    const size_t index = use.user->index - 1;
    if (index >= loop.carries) return visit.moment;
    if (visit.value != loop.next(index)) return visit.moment.loop == nullptr ? Moment{use.op, 0} : visit.moment;
    if (visit.moment.loop != use.op) return visit.moment;
    return visit.moment.step + 1 < most_steps(loop) ? std::optional(Moment{use.op, visit.moment.step + 1})
                                                    : std::nullopt;
  }

  int64_t most_steps(const ir::Loop& loop) const {
    for (const Op* op : loop.body.ops) {
      const auto found = op->outputs.empty() ? gradients_.end() : gradients_.find(op->output());
      if (found != gradients_.end()) return longest(found->second, loops_around(loop.op.parent));
    }
    return 0;
  }

  static int64_t longest(const Fetched& fetched, int axis) {
    if (fetched.valid()) return fetched.shape()[axis];
    if (axis == 0) return std::ssize(fetched.steps);
    int64_t length = 0;
    for (const Fetched& step : fetched.steps) length = std::max(length, longest(step, axis - 1));
    return length;
  }

  ir::Users users_;
  std::unordered_map<const Value*, Fetched> gradients_;
};

// The other operand of a product, which zeroes the gradient if it is zero itself.
const Value* other_factor(const Culprit& culprit) {
  const Op& op = *culprit.op;
  if (!has(op.kind, ir::Trait::kBilinear)) return nullptr;
  const Value* other = op.inputs[op.inputs[0] == culprit.operand ? 1 : 0];
  while (other->op != nullptr && other->op->source == op.source && other->op->operands().size() == 1 &&
         has(other->op->kind, ir::Trait::kView) && other->op->kind != OpKind::kSlice) {
    other = other->op->inputs[0];
  }
  // What a call computes for itself means nothing to its user.
  const bool is_internal = other->op != nullptr && other->op->source == op.source && constant_of(other) == nullptr;
  return is_internal ? nullptr : other;
}

using Contents = std::unordered_map<const Value*, Fetched>;

std::string describe_cause(const Culprit& culprit, const Search& search, const Contents& contents) {
  const Op& op = *culprit.op;
  if (op.kind == OpKind::kCond) return ", in a branch that was not taken";
  if (ir::is_loop(op.kind)) return search.took_no_steps(culprit.operand, op) ? ", which took no steps" : "";
  const std::string when = culprit.moment.loop == nullptr ? "" : fmt::format(", in step {}", culprit.moment.step);
  const Value* factor = other_factor(culprit);
  if (factor != nullptr && Range(contents.at(factor), factor, culprit.moment).is_zero()) {
    const bool is_literal = factor->names.empty() && constant_of(factor) != nullptr;
    return fmt::format("{}, as {} is all zeros", when, is_literal ? "its other operand" : describe(factor));
  }
  const Fetched& input = contents.at(culprit.input);
  const Range range(input, culprit.input, culprit.moment);
  ir::Type type = culprit.input->type;
  if (input.valid()) type.shape.assign(input.shape().end() - type.rank(), input.shape().end());
  if (range.least > range.greatest) return fmt::format("{}, whose input is {}", when, to_string(type));
  return fmt::format("{}, whose input is {} from {:.3g} to {:.3g}", when, to_string(type), range.least, range.greatest);
}

// Keeps the first few calls, each once. A branch that was not taken comes last: the other one says more.
void keep_most_telling(std::vector<Culprit>& culprits) {
  constexpr size_t kShown = 3;
  std::ranges::stable_partition(culprits, [](const Culprit& culprit) { return culprit.op->kind != OpKind::kCond; });
  std::set<const ir::Source*> seen;
  std::erase_if(culprits, [&](const Culprit& culprit) { return !seen.insert(culprit.op->source.get()).second; });
  if (culprits.size() > kShown) culprits.resize(kShown);
}

}  // namespace

std::vector<std::string> explain_zeros(const ir::Graph& graph, Value* loss, const ir::Values& parameters,
                                       const Evaluate& evaluate) {
  const Search search(graph, loss, parameters, evaluate);
  std::vector<std::vector<Culprit>> found;
  std::vector<const Value*> wanted;
  for (const Value* parameter : parameters) {
    keep_most_telling(found.emplace_back(search.from(parameter)));
    for (const Culprit& culprit : found.back()) {
      wanted.push_back(culprit.input);
      if (const Value* factor = other_factor(culprit)) wanted.push_back(factor);
    }
  }
  Contents contents;
  std::vector<Fetched> fetched = evaluate(wanted);
  for (size_t i = 0; i < wanted.size(); ++i) contents[wanted[i]] = std::move(fetched[i]);

  std::vector<std::string> reasons;
  for (const std::vector<Culprit>& culprits : found) {
    std::vector<std::string> places;
    for (const Culprit& culprit : culprits) {
      places.push_back(describe(*culprit.op->source) + describe_cause(culprit, search, contents));
    }
    reasons.push_back(places.empty() ? "it is zero for any feed: the loss uses a gradient that it does not affect"
                                     : fmt::format("it became zero at {}", fmt::join(places, "; and at ")));
  }
  return reasons;
}

}  // namespace refluent::inspect
