#include "transforms/data_parallel.h"

#include <unordered_set>
#include <utility>

#include "control_flow/insert.h"
#include "distributed/distributed.h"
#include "graph/dependencies.h"
#include "graph/messages.h"
#include "graph/op_table.h"
#include "ops/narrow.h"
#include "ops/ops.h"
#include "ops/support.h"
#include "program/builder.h"

namespace refluent::transforms {
namespace {

using ir::Access;
using ir::Block;
using ir::fail;
using ir::Op;
using ir::Value;
using ir::Values;
using ValueSet = std::unordered_set<const Value*>;
using Reductions = std::unordered_map<const Value*, Reduction>;

// At this size a call's latency is lost in the time of its transfer. Larger buckets would only take more memory.
constexpr int64_t kBucketBytes = int64_t{16} << 20U;

// The values on the way to the updates that may differ from rank to rank, if those in `alike` do not.
ValueSet local_values(const ir::Graph& graph, const Inputs& inputs, const ValueSet& alike) {
  std::unordered_map<const Value*, std::vector<const Value*>> users;
  std::vector<const Value*> pending;
  std::vector<const Value*> spreading;
  for (const ir::Parameter& parameter : graph.parameters) pending.push_back(parameter.latest);
  for (ValueSet seen; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    const ir::OpKind kind = value->op != nullptr ? value->op->kind : ir::OpKind::kIdentity;
    if (alike.contains(value) || kind == ir::OpKind::kAllReduce || !seen.insert(value).second) continue;
    if (kind == ir::OpKind::kRandomKey ||
        (kind == ir::OpKind::kData && inputs.split.contains(value->op->attributes.text("name")))) {
      spreading.push_back(value);
    }
    ir::for_each_source(value, [&](const Value* source, ir::Edge edge, const Op& op) {
      if (edge == ir::Edge::kPrevious || edge == ir::Edge::kTarget) return;
      if (edge == ir::Edge::kShape && op.kind != ir::OpKind::kShapeOf) return;
      users[source].push_back(value);
      pending.push_back(source);
    });
  }
  ValueSet local;
  while (!spreading.empty()) {
    const Value* value = spreading.back();
    spreading.pop_back();
    if (local.insert(value).second) spreading.insert(spreading.end(), users[value].begin(), users[value].end());
  }
  return local;
}

// Ranks that took different branches, or numbers of steps, would wait for each other for ever.
void require_same_control(const Value* gradient, const ValueSet& local) {
  for (const Op* owner = gradient->block->owner; owner != nullptr; owner = owner->parent->owner) {
    Values controls(owner->size_operands().begin(), owner->size_operands().end());
    if (owner->kind == ir::OpKind::kCond) controls.push_back(owner->inputs[0]);
    if (owner->kind == ir::OpKind::kWhile) controls.push_back(ir::Loop(*owner).carry(0));
    if (std::ranges::none_of(controls, [&](const Value* control) { return local.contains(control); })) continue;
    fail("{} lies inside {}, which each rank's own rows decide, so ranks cannot step together. Train on one rank.",
         describe(*gradient->op->source), describe(*owner->source));
  }
}

void require_outside_loops(const Value* value) {
  for (const Op* owner = value->block->owner; owner != nullptr; owner = owner->parent->owner) {
    if (ir::is_loop(owner->kind)) fail("--accumulate cannot add up {}, which lies inside a loop", describe(value));
  }
  if (!value->type.is_static()) fail("--accumulate cannot add up {}, whose shape varies", describe(value));
}

// The early parts would take the second gradient after an update from only some of the rows.
void require_one_round(const ir::Graph& graph, const Accumulation& accumulation) {
  Values parts;
  for (const Accumulation::Link& sum : accumulation.sums) parts.push_back(Access::value(sum.value)->op->inputs[0]);
  const ir::Liveness live(graph, parts);
  for (const Accumulation::Link& sum : accumulation.sums) {
    if (!live.contains(Access::value(sum.input))) continue;
    fail("--accumulate needs all gradients to come before any update, but the program has one that follows an update");
  }
}

bool is_running_statistic(const ir::Graph& graph, const ir::Parameter& parameter) {
  return std::ranges::all_of(graph.ops, [&](const Op& op) {
    return op.kind != ir::OpKind::kAssign || op.attributes.text("name") != parameter.name() ||
           op.attributes.flag("statistic");
  });
}

// The last versions that must be averaged.
Values local_state(const ir::Graph& graph, const ValueSet& local, bool is_by_hand) {
  Values state;
  for (const ir::Parameter& parameter : graph.parameters) {
    if (!local.contains(parameter.latest)) continue;
    if (parameter.trainable || parameter.optimizer_state || !is_float(parameter.latest->type.dtype)) {
      fail("the update of '{}' uses a rank's own rows or random draws{}, so ranks would drift apart. {}",
           parameter.name(), is_by_hand ? "" : " other than through a gradient",
           is_by_hand ? "A program that has an all_reduce must pass its gradients through one too."
                      : "Combine the gradients and that value with all_reduce in the program.");
    }
    if (!is_running_statistic(graph, parameter)) {
      ir::warn(fmt::format("'{}' depends on each rank's own rows, and will be averaged over the ranks after each step",
                           parameter.name()));
    }
    state.push_back(parameter.latest);
  }
  return state;
}

class Rewriter {
 public:
  Rewriter(const Program& program, Variable share, Accumulation* accumulation)
      : program_(program), graph_(*Access::graph(program)), share_(std::move(share)), accumulation_(accumulation) {}

  // A rank then divides by its share of the whole batch's total, so weighting by rows gives the whole batch's mean.
  void share_out(const ValueSet& totals) {
    Values copies;
    ir::walk(*graph_.root(), [&](const Op& op) {
      std::ranges::copy_if(op.outputs, std::back_inserter(copies), [&](const Value* value) {
        return totals.contains(value) || totals.contains(value->repeats);
      });
    });
    std::unordered_map<const Value*, Variable> inputs;
    for (Value* total : copies) {
      if (accumulation_ == nullptr || !totals.contains(total)) continue;
      require_outside_loops(total);
      inputs[total] = program_.data(fmt::format("@total{}", inputs.size()), total->type.shape, DType::kFloat64);
      accumulation_->totals.push_back({inputs[total], variable(total)});
    }
    for (Value* total : copies) {
      insert(*total->block, ir::place_of(*total->op) + 1, [&] {
        const Variable whole =
            all_reduce(accumulation_ != nullptr
                           ? astype(inputs.at(totals.contains(total) ? total : total->repeats), total->type.dtype)
                           : weighted(variable(total), share_, Reduction::kSum));
        return ir::Replacements{{total, Access::value(whole * astype(where(share_ > 0, share_, 1), whole.dtype()))}};
      });
    }
  }

  // Values wait until an op needs one of them, so that they can travel together.
  void combine(Block& block, const Reductions& reductions) {
    Values waiting;
    for (ptrdiff_t place = 0; place <= std::ssize(block.ops); ++place) {
      const bool at_end = place == std::ssize(block.ops);
      if (!waiting.empty() && (at_end || reads_any(*block.ops[place], waiting))) {
        place += insert(block, place, [&] { return exchange(waiting, reductions); });
        waiting.clear();
      }
      if (at_end) break;
      for (Block* inner : block.ops[place]->blocks) combine(*inner, reductions);
      std::ranges::copy_if(block.ops[place]->outputs, std::back_inserter(waiting),
                           [&](const Value* value) { return reductions.contains(value); });
    }
  }

  ir::Replacements finish() {
    for (ir::Parameter& parameter : graph_.parameters) {
      if (const auto found = made_.find(parameter.latest); found != made_.end()) parameter.latest = found->second;
    }
    return made_;
  }

 private:
  Variable variable(Value* value) const { return Access::variable(program_, value); }

  static bool reads_any(const Op& op, const Values& values) {
    return std::ranges::find_first_of(op.inputs, values) != op.inputs.end() ||
           std::ranges::find_first_of(op.captures, values) != op.captures.end();
  }

  ir::Replacements exchange(Values values, const Reductions& reductions) const {
    // In the order in which they are computed, so that a bucket can travel while the backward pass goes on.
    std::ranges::stable_sort(values, {}, [](const Value* value) {
      return (value->op->kind == ir::OpKind::kGradient ? value->op->inputs[0] : value)->id;
    });
    ir::Replacements combined;
    for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
      Values bucket;
      int64_t bytes = 0;
      for (Value* value : values) {
        if (ir::widened(value->type.dtype) != dtype) continue;
        const int64_t size = element_count(value->type.shape) * static_cast<int64_t>(size_of(dtype));
        if (!bucket.empty() && bytes + size > kBucketBytes) {
          send(std::exchange(bucket, {}), reductions, combined);
          bytes = 0;
        }
        bucket.push_back(value);
        bytes += size;
      }
      if (!bucket.empty()) send(bucket, reductions, combined);
    }
    return combined;
  }

  void send(const Values& bucket, const Reductions& reductions, ir::Replacements& combined) const {
    Variables pieces;
    for (Value* value : bucket) {
      const Variable part = weighted(at_least_float32(variable(value)), share_, reductions.at(value));
      pieces.push_back(reshape(part, {element_count(value->type.shape)}));
    }
    Variable own = concat(pieces);
    if (accumulation_ != nullptr) {
      const Variable before =
          program_.data(fmt::format("@sum{}", accumulation_->sums.size()), own.shape(), own.dtype());
      own += before;
      accumulation_->sums.push_back({before, own});
    }
    const Variable whole = all_reduce(own);
    int64_t start = 0;
    for (Value* value : bucket) {
      const int64_t stop = start + element_count(value->type.shape);
      const Variable total = reshape(slice(whole, 0, {start, stop}), variable(value).sizes());
      combined[value] = Access::value(cast(total, value->type.dtype));
      start = stop;
    }
  }

  ptrdiff_t insert(Block& block, ptrdiff_t place, const std::function<ir::Replacements()>& build) {
    return ir::insert_ops(graph_, block, place, [&] {
      const ir::Replacements replacements = build();
      made_.insert(replacements.begin(), replacements.end());
      return replacements;
    });
  }

  Program program_;
  ir::Graph& graph_;
  Variable share_;
  Accumulation* accumulation_;
  ir::Replacements made_;
};

// Decides how each gradient is combined, from the loss that it is the gradient of.
class Losses {
 public:
  Losses(const Program& program, const SharedValues& shared, const Inputs& inputs, std::optional<Reduction> declared)
      : program_(program), shared_(shared), inputs_(inputs), declared_(declared) {}

  Reduction reduction_for(const Value* gradient) {
    const Values losses(gradient->op->inputs.begin() + 1, gradient->op->inputs.end());
    // `gradients` may have weighted the elements of a target in any way.
    const bool is_plain =
        std::ranges::count(Access::graph(program_)->gradients, gradient, &ir::NamedGradient::gradient) > 0 ||
        std::ranges::all_of(losses, [](const Value* loss) { return loss->type.is_static(); });
    std::optional<Reduction> shown;
    for (const Value* loss : losses) {
      const Reduction one = is_plain ? shown_by(loss) : Reduction::kUnknown;
      shown = !shown || shown == one ? one : Reduction::kUnknown;
    }
    const std::string name = losses.empty() ? "the loss" : describe(losses[0]);
    if (shown.value_or(Reduction::kUnknown) != Reduction::kUnknown) {
      if (!declared_ || declared_ == shown) return *shown;
      fail("the reduction contradicts the program, in which {} is a {} over the rows. Leave it out.", name,
           shown == Reduction::kMean ? "mean" : "sum");
    }
    if (declared_) return *declared_;
    fail(
        "the program does not show whether {0} is a mean or a sum over the batch's rows, which decides how the ranks' "
        "gradients combine.\n  With {1}mean they are weighted by each rank's rows. With {1}sum they "
        "are added up, so a term that does not depend on the rows counts once for each rank.",
        name, shared_.option);
  }

  void note_totals(const Value* value) {
    if (!found_.contains(value)) shown_by(value);
  }

  ValueSet totals;

 private:
  Reduction shown_by(const Value* loss) {
    const auto [entry, is_new] = found_.try_emplace(loss, Reduction::kUnknown);
    if (!is_new || loss->block != Access::graph(program_)->root()) return entry->second;
    const Reduced reduced = find_reduction(program_, loss, inputs_, shared_.gradients);
    totals.insert(reduced.totals.begin(), reduced.totals.end());
    return entry->second = loss == shared_.mean_loss ? Reduction::kMean : reduced.reduction;
  }

  Program program_;
  const SharedValues& shared_;
  const Inputs& inputs_;
  std::optional<Reduction> declared_;
  Reductions found_;
};

}  // namespace

Variable weighted(const Variable& x, const Variable& share, Reduction reduction) {
  return where(share > 0, reduction == Reduction::kSum ? x : x * astype(share, x.dtype()), 0);
}

ir::Values applied_gradients(const ir::Graph& graph) {
  ir::Values gradients;
  ir::Values pending;
  std::unordered_set<const Value*> seen;
  for (const ir::Parameter& parameter : graph.parameters) pending.push_back(parameter.latest);
  while (!pending.empty()) {
    Value* value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    if (value->op != nullptr && value->op->kind == ir::OpKind::kGradient && value->type.is_static()) {
      gradients.push_back(value);
      continue;
    }
    ir::for_each_source(value, [&](Value* source, ir::Edge edge, const ir::Op& /*op*/) {
      if (edge != ir::Edge::kPrevious && edge != ir::Edge::kTarget && edge != ir::Edge::kShape) {
        pending.push_back(source);
      }
    });
  }
  std::ranges::sort(gradients, {}, &Value::id);
  return gradients;
}

bool communicates(const ir::Graph& graph) {
  return std::ranges::any_of(graph.ops, [](const Op& op) { return op.kind == ir::OpKind::kAllReduce; });
}

ir::Replacements make_data_parallel(const Program& program, const SharedValues& shared, const Inputs& inputs,
                                    const Variable& share, std::optional<Reduction> declared,
                                    Accumulation* accumulation) {
  ir::Graph& graph = *Access::graph(program);
  const bool is_by_hand = shared.is_by_hand;
  const Values gradients = is_by_hand ? Values() : shared.gradients;
  const auto is_inside = [&](const Value* gradient) { return gradient->block != graph.root(); };
  if (accumulation != nullptr && (is_by_hand || std::ranges::any_of(gradients, is_inside))) {
    fail("--accumulate cannot split the steps of a program that has an all_reduce, or an optimizer inside a block");
  }
  const ValueSet local = local_values(graph, inputs, {gradients.begin(), gradients.end()});

  Reductions reductions;
  Losses losses(program, shared, inputs, declared);
  for (const Value* gradient : gradients) require_same_control(gradient, local);
  for (const Value* statistic : local_state(graph, local, is_by_hand)) reductions[statistic] = Reduction::kMean;
  for (const Value* gradient : gradients) reductions[gradient] = losses.reduction_for(gradient);
  for (const Value* metric : shared.metrics) {
    if (!is_by_hand) losses.note_totals(metric);
  }

  Rewriter rewriter(program, share, accumulation);
  rewriter.share_out(losses.totals);
  rewriter.combine(*graph.root(), reductions);
  if (accumulation != nullptr) require_one_round(graph, *accumulation);
  return rewriter.finish();
}

}  // namespace refluent::transforms
