#include "training/step.h"

#include <utility>

#include "base/random.h"
#include "distributed/distributed.h"
#include "graph/dependencies.h"
#include "graph/messages.h"
#include "ops/ops.h"
#include "program/builder.h"
#include "program/names.h"
#include "training/ranks.h"
#include "training/replay.h"

namespace refluent::training {
namespace {

using ir::Access;
using ir::Value;
using transforms::Reduction;

// The names of a job's own inputs begin with a sign that no user's is likely to.
constexpr const char* kShare = "@share";
constexpr const char* kStops = "@stops";
constexpr std::string_view kNotFinite = "a loss, a gradient or the new state is not finite";

Variable total_of(const Variable& x) { return astype(sum(x), DType::kFloat64); }

// Only one that takes statistics from its input checks how many values they are of.
bool fails_on_one_row(const ir::Op& op) {
  if (!transforms::is_batch_norm(op)) return false;
  const Shape& shape = op.output()->type.shape;
  bool checks = false;
  ir::walk(*op.blocks[0], [&](const ir::Op& inner) { checks |= inner.kind == ir::OpKind::kCheck; });
  return checks && std::all_of(shape.begin() + 2, shape.end(), [](int64_t size) { return size <= 1; });
}

// Zeros stand for what a lazy step keeps, so that the check costs only the rows that change.
Variable changed_part(const Program& program, const ir::Parameter& parameter) {
  using enum ir::OpKind;
  const ir::Op* op = parameter.latest->op;
  while (op != nullptr && (op->kind == kAssign || op->kind == kStopGradient)) op = op->inputs[0]->op;
  if (op == nullptr || op->kind != kWhere || op->inputs[2] != parameter.initial)
    return Access::variable(program, parameter.latest);
  return where(Access::variable(program, op->inputs[0]), Access::variable(program, op->inputs[1]), 0);
}

// A program may keep an infinity of its own, such as the least loss before the first step, but may gain none.
Variables new_state(const Program& program) {
  Variables state;
  for (const ir::Parameter& parameter : Access::graph(program)->parameters) {
    if (parameter.latest == parameter.initial || !is_float(parameter.latest->type.dtype)) continue;
    const Variable next = Access::variable(program, parameter.latest);
    const bool is_trained = parameter.trainable || parameter.optimizer_state;
    state.push_back(is_trained ? changed_part(program, parameter)
                               : where(isfinite(Access::variable(program, parameter.initial)), next, 0));
  }
  return state;
}

}  // namespace

Stepper::Stepper(const Program& program, const Objective& objective, const transforms::Inputs& inputs,
                 const std::optional<std::string>& reduction, int64_t parts, const ExecutorOptions& executor,
                 StopRequest stop_request)
    : program_(program),
      stop_request_(std::move(stop_request)),
      fixed_(inputs.fixed),
      options_(executor),
      executor_(executor),
      is_by_hand_(transforms::communicates(*Access::graph(program))),
      parts_(parts),
      varies_rate_(Access::graph(program)->named.contains(kRateFactor)) {
  const ir::Site site("train", "", 0);
  ir::Graph& graph = *Access::graph(program);
  // Batch norm has no variance to use in one row.
  if (std::ranges::any_of(graph.ops, transforms::is_batch_norm)) least_rows_ = 2;
  needs_pairs_ = std::ranges::any_of(graph.ops, fails_on_one_row);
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
  if (ranks_.size() > 1 || parts > 1) {
    const transforms::SharedValues shared{objective.gradients, metrics, objective.attached, is_by_hand_};
    ir::replace(metrics, transforms::make_data_parallel(program, shared, inputs, share, declared,
                                                        parts > 1 ? &accumulation_ : nullptr));
  }
  build_summaries(objective, metrics, share);
  test_ = program.clone({.for_test = true});
  if (parts == 1) return;
  initializer_ = program.clone();
  for (ir::Parameter& parameter : Access::graph(initializer_)->parameters) parameter.latest = parameter.initial;
}

// A summary holds each rank's reason to stop, and then the metrics.
void Stepper::build_summaries(const Objective& objective, const ir::Values& metrics, const Variable& share) {
  const ir::Graph& graph = *Access::graph(program_);
  Variables early = {program_.data(kStops, {ranks_.size()}, DType::kFloat64)};
  Variables last = early;
  for (size_t i = 0; i < metrics.size(); ++i) {
    const Variable total = total_of(Access::variable(program_, metrics[i]));
    const ir::Liveness live(graph, {metrics[i]});
    const auto is_read = [&](const auto& sum) { return live.contains(Access::value(sum.input)); };
    // One that reads the gradients, such as their norm, is known only in the last part, and there on every rank.
    if (std::ranges::any_of(accumulation_.sums, is_read)) {
      early.push_back(program_.zeros({}, DType::kFloat64));
      last.push_back(ranks_.rank() == 0 ? total : where(share < 0, total, 0));
    } else {
      early.push_back(transforms::weighted(total, share, reported_[i].adds_up ? Reduction::kSum : Reduction::kMean));
      last.push_back(early.back());
    }
  }
  evaluation_ = summarize(early, {}, {}, share);

  Variables watched;
  for (Value* loss : objective.losses) watched.push_back(Access::variable(program_, loss));
  for (Value* gradient : objective.gradients) {
    if (gradient->block == graph.root()) watched.push_back(Access::variable(program_, gradient));
  }
  if (parts_ > 1) early_part_ = summarize(early, watched, {}, share);
  last_part_ = summarize(last, watched, new_state(program_), share);
}

Stepper::Summary Stepper::summarize(Variables parts, const Variables& watched, const Variables& state,
                                    const Variable& share) const {
  // Times 0, finite elements cannot add up to an infinity, and the others are NaN.
  Variable probe = program_.zeros({}, DType::kFloat64);
  for (const Variable& value : watched) probe += total_of(value * 0);
  for (const Variable& value : state) probe += total_of(value * 0);
  parts.push_back(transforms::weighted(probe, share, Reduction::kSum));
  const Variable joined = concat(parts, std::nullopt);
  const Variable numbers = ranks_.size() > 1 ? all_reduce(joined) : joined;
  // A check fails the run before its commit, which overwrites the parameters.
  return {check(numbers, isfinite(index(numbers, {-1})), std::string(kNotFinite)), watched, state};
}

void Stepper::require_fit(const Dataset& data, const std::vector<int64_t>& batch_sizes, bool trains) const {
  ir::Graph& graph = *Access::graph(trains ? program_ : test_);
  ir::Values wanted = {&graph.values[Access::value((trains ? last_part_ : evaluation_).numbers)->id]};
  for (const ir::Parameter& parameter : graph.parameters) wanted.push_back(parameter.latest);
  const ir::Liveness live(graph, wanted);

  for (const Value* input : graph.inputs) {
    const std::string name = ir::name_of(input);
    if (!live.contains(input) || fixed_.contains(name) || name.starts_with('@')) continue;
    const std::optional<Layout> array = data.find(name);
    if (!array) {
      ir::fail("the input '{0}' ({1}) is in neither {2} nor --feed. Give it as {2} {0}=FILE or --feed {0}=VALUE.", name,
               to_string(input->type), data.option());
    }
    Shape batch = array->shape;
    if (!batch.empty()) batch[0] = kUnknown;
    const bool is_padded = batch.size() > 1 && batch[1] == kUnknown;
    if (!ir::compatible(input->type, {input->type.dtype, batch}) || (is_padded && input->type.shape[1] != kUnknown)) {
      ir::fail("{}: the input '{}' has the shape {}, but batches of its array have {}", data.option(), name,
               to_string(input->type.shape), to_string(batch));
    }
    if (batch.empty() || input->type.shape[0] == kUnknown) continue;
    for (const int64_t batch_size : batch_sizes) require_rows(data, batch_size, input);
  }
}

void Stepper::require_rows(const Dataset& data, int64_t batch_size, const Value* input) const {
  const int64_t declared = input->type.shape[0];
  for (const RowRange part : split({0, batch_size})) {
    for (int rank = 0; rank < ranks_.size(); ++rank) {
      const int64_t rows = part_of(part, rank, ranks_.size(), least_rows_).count;
      if (rows == 0 || rows == declared) continue;
      ir::fail(
          "{}: the input '{}' takes exactly {} rows, but a batch gives it {}. Declare its first size as -1, or give "
          "--batch-size {} and --drop-last.",
          data.option(), ir::name_of(input), declared, rows, declared * ranks_.size() * parts_);
    }
  }
}

// None of the parts is empty.
std::vector<RowRange> Stepper::split(RowRange batch) const {
  const auto count = static_cast<int>(std::clamp<int64_t>(batch.count / least_rows_, 1, parts_));
  std::vector<RowRange> parts;
  for (int part = 0; part < count; ++part) parts.push_back(part_of(batch, part, count, least_rows_));
  return parts;
}

std::vector<Stepper::Part> Stepper::prepare(const Program& program, const Dataset& data, const Order& order,
                                            RowRange batch, const Scope& scope) const {
  std::vector<Part> parts;
  for (const RowRange range : split(batch)) {
    const RowRange own = part_of(range, ranks_.rank(), ranks_.size(), least_rows_);
    // Many programs fail on no rows. So an idle rank repeats rank 0's, and its share of 0 discards the results.
    Feed feed =
        data.batch(order, own.count > 0 || is_by_hand_ ? own : part_of(range, 0, ranks_.size(), least_rows_), batch);
    std::erase_if(
        feed, [&](const auto& entry) { return ir::find_declared(*Access::graph(program), entry.first) == nullptr; });
    feed.insert(fixed_.begin(), fixed_.end());
    feed[kShare] = Array::scalar(static_cast<double>(own.count) / static_cast<double>(batch.count));
    const Array stops = feed[kStops] = Array::zeros(DType::kFloat64, {ranks_.size()});
    stops.values<double>()[ranks_.rank()] = stop_request_();
    // The count of draws moves only with the commit, so the early parts need seeds of their own.
    parts.push_back({std::move(feed), {.commit = false, .seed = ir::fold_key(program.seed(), std::ssize(parts))}});
  }
  parts.back().options = {};
  if (parts_ > 1 && program == program_) executor_.run(initializer_, {}, {}, scope);
  add_totals(program, parts, scope);
  return parts;
}

// A mean divides by a total of the whole batch, such as that of its labels, which only a first pass can find.
void Stepper::add_totals(const Program& program, std::vector<Part>& parts, const Scope& scope) const {
  for (const auto& [input, value] : accumulation_.totals) {
    const Array whole = Array::zeros(DType::kFloat64, input.shape());
    for (Part& part : parts) {
      const Array own =
          executor_.run(program, part.feed, {value}, scope, {.commit = false, .seed = part.options.seed})[0];
      part.feed[input.name()] = whole;
      if (!own.valid() || part.feed[kShare].item<double>() == 0) continue;
      const Array wide = own.astype(DType::kFloat64);
      std::ranges::transform(whole.values<double>(), wide.values<double>(), whole.values<double>().begin(),
                             std::plus());
    }
  }
}

// Adds the summary to the outcome, and returns the other fetches.
std::vector<Fetched> Stepper::run(const Program& program, const Summary& summary, std::vector<Fetch> fetches,
                                  const Part& part, const Scope& scope, StepOutcome& outcome) const {
  fetches.emplace_back(summary.numbers);
  std::vector<Fetched> results;
  try {
    results = executor_.run(program, part.feed, fetches, scope, part.options);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kCheck || error.source() != Access::value(summary.numbers)->op->source) throw;
    // An infinite gradient makes a NaN of the state, which would only hide where it came from.
    std::string cause = find_cause(summary.watched, part.feed, scope, options_, part.options.seed);
    if (cause.empty()) cause = find_cause(summary.state, part.feed, scope, options_, part.options.seed);
    throw SharedError(cause.empty() ? std::string(kNotFinite) : fmt::format("{}, and {}", kNotFinite, cause));
  }
  const std::span<double> numbers = results.back().values<double>();
  outcome.stop = std::max(outcome.stop, static_cast<int>(std::ranges::max(numbers.first(ranks_.size()))));
  outcome.metrics.resize(reported_.size());
  for (size_t i = 0; i < reported_.size(); ++i) outcome.metrics[i] += numbers[ranks_.size() + i];
  results.pop_back();
  return results;
}

StepOutcome Stepper::train(const Dataset& data, const Order& order, RowRange batch, double rate_factor,
                           const Scope& scope) const {
  std::vector<Part> parts = prepare(program_, data, order, batch, scope);
  std::vector<Fetch> next_sums;
  std::vector<Fetched> sums;
  for (const auto& [input, value] : accumulation_.sums) {
    next_sums.emplace_back(value);
    sums.emplace_back(Array::zeros(input.dtype(), input.shape()));
  }
  StepOutcome outcome;
  for (Part& part : parts) {
    if (varies_rate_) part.feed[kRateFactor] = Array::scalar(rate_factor);
    for (size_t i = 0; i < sums.size(); ++i) part.feed[accumulation_.sums[i].input.name()] = std::move(sums[i]);
    sums = &part == &parts.back() ? run(program_, last_part_, {}, part, scope, outcome)
                                  : run(program_, early_part_, next_sums, part, scope, outcome);
    part.feed.clear();
  }
  return outcome;
}

StepOutcome Stepper::evaluate(const Dataset& data, RowRange batch, const Scope& scope) const {
  StepOutcome outcome;
  for (const Part& part : prepare(test_, data, Order(data.rows(), std::nullopt), batch, scope)) {
    run(test_, evaluation_, {}, part, scope, outcome);
  }
  return outcome;
}

}  // namespace refluent::training
