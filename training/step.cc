#include "training/step.h"

#include <unordered_set>
#include <utility>

#include "distributed/distributed.h"
#include "graph/dependencies.h"
#include "graph/messages.h"
#include "ops/ops.h"
#include "program/builder.h"
#include "training/ranks.h"
#include "transforms/data_parallel.h"

namespace refluent::training {
namespace {

using ir::Access;
using ir::Value;
using transforms::Reduction;

// No name that a user is likely to have given.
constexpr const char* kShare = "@share";
constexpr const char* kStops = "@stops";
constexpr std::string_view kNotFinite = "a loss or a gradient is not finite";

Variable total_of(const Variable& x) { return astype(sum(x), DType::kFloat64); }

// A summary holds each rank's reason to stop, the metrics, and whatever else was asked for.
StepOutcome read_summary(const Array& summary, size_t ranks, size_t metrics) {
  const std::span<double> numbers = summary.values<double>();
  const std::span<double> found = numbers.subspan(ranks, metrics);
  return {{found.begin(), found.end()}, static_cast<int>(std::ranges::max(numbers.first(ranks)))};
}

// check_numerics looks only for NaN. This follows an infinity back from the watched values to the op that made it.
std::string find_infinity(const Executor& executor, const Variables& watched, const Feed& feed, const Scope& scope) {
  const Program program = watched[0].program();
  const ir::Graph& graph = *Access::graph(program);
  ir::Values starts;
  for (const Variable& variable : watched) starts.push_back(Access::value(variable));
  const ir::Liveness live(graph, starts);
  ir::Values floats;
  for (const ir::Op* op : graph.root()->ops) {
    std::ranges::copy_if(op->outputs, std::back_inserter(floats),
                         [&](const Value* value) { return live.contains(value) && is_float(value->type.dtype); });
  }
  std::vector<Fetch> fetches;
  for (Value* value : floats) fetches.emplace_back(all(isfinite(Access::variable(program, value))));
  const std::vector<Fetched> finite = executor.run(program, feed, fetches, scope, {.commit = false});
  std::unordered_set<const Value*> infinite;
  for (size_t i = 0; i < floats.size(); ++i) {
    if (!finite[i].item<bool>()) infinite.insert(floats[i]);
  }

  const Value* origin = nullptr;
  for (ir::Values candidates = starts;;) {
    const auto found = std::ranges::find_if(candidates, [&](const Value* value) { return infinite.contains(value); });
    if (found == candidates.end()) break;
    origin = *found;
    candidates = origin->op->inputs;
    candidates.insert(candidates.end(), origin->op->captures.begin(), origin->op->captures.end());
  }
  if (origin == nullptr) return {};
  if (origin->op->kind == ir::OpKind::kData) return "the first infinity is in the feed " + describe(origin);
  if (origin->op->kind == ir::OpKind::kParameter) return "the first infinity is in the parameter " + describe(origin);
  return "the first infinity comes from " + describe(*origin->op->source);
}

}  // namespace

Stepper::Stepper(const Program& program, const Objective& objective, const transforms::Inputs& inputs,
                 const std::optional<std::string>& reduction, const ExecutorOptions& executor, StopRequest stop_request)
    : program_(program),
      stop_request_(std::move(stop_request)),
      fixed_(inputs.fixed),
      options_(executor),
      executor_(executor),
      is_by_hand_(transforms::communicates(*Access::graph(program))) {
  const ir::Site site("train", "", 0);
  ir::Graph& graph = *Access::graph(program);
  // Batch norm has no variance to use in one row.
  if (std::ranges::any_of(graph.ops, transforms::is_batch_norm)) {
    least_rows_ = 2;
  }
  std::optional<Reduction> declared;
  if (reduction) declared = *reduction == "sum" ? Reduction::kSum : Reduction::kMean;
  ir::Values metrics;
  for (const Metric& metric : objective.metrics) {
    Reduction found = transforms::find_reduction(program, metric.value, inputs, objective.gradients).reduction;
    if (found == Reduction::kUnknown && declared && std::ranges::count(objective.losses, metric.value) > 0) {
      found = *declared;
    }
    reported_.push_back({metric.name, found == Reduction::kSum});
    metrics.push_back(metric.value);
  }

  const Variable share = program.data(kShare, {}, DType::kFloat64);
  if (ranks_.size() > 1) {
    const transforms::SharedValues shared{objective.gradients, metrics, objective.attached};
    ir::replace(metrics, transforms::make_data_parallel(program, shared, inputs, share, declared));
  }

  Variables parts = {program.data(kStops, {ranks_.size()}, DType::kFloat64)};
  for (size_t i = 0; i < metrics.size(); ++i) {
    const Variable total = total_of(Access::variable(program, metrics[i]));
    parts.push_back(transforms::weighted(total, share, reported_[i].adds_up ? Reduction::kSum : Reduction::kMean));
  }
  test_summary_ = summarize(parts);

  for (Value* loss : objective.losses) watched_.push_back(Access::variable(program, loss));
  for (Value* gradient : objective.gradients) {
    if (gradient->block == graph.root()) watched_.push_back(Access::variable(program, gradient));
  }
  // A gradient inside a block cannot be reached from here, but what it did to the parameters can.
  if (watched_.size() < objective.losses.size() + std::max<size_t>(objective.gradients.size(), 1)) {
    for (const ir::Parameter& parameter : graph.parameters) {
      if (parameter.trainable && parameter.latest != parameter.initial && is_float(parameter.latest->type.dtype)) {
        watched_.push_back(Access::variable(program, parameter.latest));
      }
    }
  }
  Variable probe = program.zeros({}, DType::kFloat64);
  for (const Variable& value : watched_) probe += total_of(value);
  parts.push_back(transforms::weighted(probe, share, Reduction::kSum));
  const Variable summary = summarize(parts);
  // A check fails the run before its commit, which overwrites the parameters.
  train_summary_ = check(summary, isfinite(index(summary, {-1})), std::string(kNotFinite));
  test_ = program.clone({.for_test = true});
}

Variable Stepper::summarize(const Variables& parts) const {
  const Variable joined = concat(parts, std::nullopt);
  return ranks_.size() > 1 ? all_reduce(joined) : joined;
}

void Stepper::require_fit(const Dataset& data, int64_t batch_size, bool trains) const {
  ir::Graph& graph = *Access::graph(trains ? program_ : test_);
  ir::Values wanted = {&graph.values[Access::value(trains ? train_summary_ : test_summary_)->id]};
  for (const ir::Parameter& parameter : graph.parameters) wanted.push_back(parameter.latest);
  const ir::Liveness live(graph, wanted);

  for (const Value* input : graph.inputs) {
    const std::string name = ir::name_of(input);
    if (!live.contains(input) || fixed_.contains(name) || name == kShare || name == kStops) continue;
    const formats::StoredArray* array = data.find(name);
    if (array == nullptr) {
      ir::fail("the input '{0}' ({1}) is in neither {2} nor --feed. Give it as {2} {0}=FILE or --feed {0}=VALUE.", name,
               to_string(input->type), data.option());
    }
    Shape batch = array->shape;
    if (!batch.empty()) batch[0] = kUnknown;
    if (!ir::compatible(input->type, {input->type.dtype, batch})) {
      ir::fail("{}: the input '{}' has the shape {}, but batches of its array have {}", data.option(), name,
               to_string(input->type.shape), to_string(batch));
    }
    if (!batch.empty() && input->type.shape[0] != kUnknown) require_rows(data, batch_size, input);
  }
}

void Stepper::require_rows(const Dataset& data, int64_t batch_size, const Value* input) const {
  const int64_t declared = input->type.shape[0];
  for (const int64_t count : {std::min(batch_size, data.rows()), data.rows() % batch_size}) {
    for (int rank = 0; rank < ranks_.size(); ++rank) {
      const int64_t rows = part_of({0, count}, rank, ranks_.size(), least_rows_).count;
      if (rows == 0 || rows == declared) continue;
      ir::fail(
          "{}: the input '{}' takes exactly {} rows, but a batch gives it {}. Declare its first size as -1, or give "
          "--batch-size {} and data that divides into such batches.",
          data.option(), ir::name_of(input), declared, rows, declared * ranks_.size());
    }
  }
}

Feed Stepper::feed_for(const Dataset& data, const Order& order, RowRange batch) const {
  const RowRange part = part_of(batch, ranks_.rank(), ranks_.size(), least_rows_);
  // Many programs fail on no rows. So an idle rank repeats rank 0's, and its share of 0 discards the results.
  Feed feed = data.batch(order, part.count > 0 || is_by_hand_ ? part : part_of(batch, 0, ranks_.size(), least_rows_));
  feed.insert(fixed_.begin(), fixed_.end());
  feed[kShare] = Array::scalar(static_cast<double>(part.count) / static_cast<double>(batch.count));
  const Array stops = feed[kStops] = Array::zeros(DType::kFloat64, {ranks_.size()});
  stops.values<double>()[ranks_.rank()] = stop_request_();
  return feed;
}

StepOutcome Stepper::train(const Dataset& data, const Order& order, RowRange batch, const Scope& scope) const {
  const Feed feed = feed_for(data, order, batch);
  try {
    return read_summary(executor_.run(program_, feed, {train_summary_}, scope)[0], ranks_.size(), reported_.size());
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kCheck || error.source() != ir::Access::value(train_summary_)->op->source) throw;
  }
  throw SharedError(fmt::format("{}, and {}", kNotFinite, replay(feed, scope)));
}

StepOutcome Stepper::evaluate(const Dataset& data, RowRange batch, const Scope& scope) const {
  const Feed feed = feed_for(data, Order(data.rows(), std::nullopt), batch);
  return read_summary(executor_.run(test_, feed, {test_summary_}, scope)[0], ranks_.size(), reported_.size());
}

std::string Stepper::replay(const Feed& feed, const Scope& scope) const {
  const ir::Site site("train", "", 0);
  ExecutorOptions checking = options_;
  checking.check_numerics = true;
  std::vector<Fetch> fetches(watched_.begin(), watched_.end());
  // With an all_reduce among its fetches, the search is one that all ranks make together.
  if (ranks_.size() > 1) fetches.emplace_back(all_reduce(program_.var(kShare)));
  try {
    Executor(checking).run(program_, feed, fetches, scope, {.commit = false});
  } catch (const Error& error) {
    return error.what();
  }
  std::string cause = find_infinity(executor_, watched_, feed, scope);
  if (!cause.empty() && ranks_.size() > 1) cause = fmt::format("on rank {}, {}", ranks_.rank(), cause);
  cause = kernels::first_text(ranks_, cause);
  return (cause.empty() ? "their elements are so large that adding them up overflows" : cause) + ".";
}

}  // namespace refluent::training
