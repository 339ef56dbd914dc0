#include "executor/prepared_run.h"

#include <utility>

#include "base/random.h"
#include "executor/arguments.h"
#include "executor/interpreter.h"
#include "executor/nan_search.h"
#include "graph/messages.h"
#include "graph/op_table.h"
#include "kernels/communicator.h"
#include "kernels/reference/reference.h"
#include "passes/order_collectives.h"

namespace refluent::execution {
namespace {

using ir::Value;

// Below this, the reference kernel is done before a plan for one op could be made.
constexpr int64_t kElementsWorthPlanning = 2048;

bool holds_nan(const Context& context, const Fetched& fetched) {
  return has_nan(context.on_host(fetched)) ||
         std::ranges::any_of(fetched.steps, [&](const Fetched& step) { return holds_nan(context, step); });
}

int64_t draws_so_far(const std::string& name, const ScopeTransaction& transaction) {
  const Array* counter = transaction.find(name);
  if (counter == nullptr) return 0;
  if (counter->dtype() != DType::kInt64 || counter->rank() != 0) {
    ir::fail("'{}' counts random draws and must be an int64 scalar, not {}", name, to_string(ir::type_of(*counter)));
  }
  return counter->item<int64_t>();
}

}  // namespace

PreparedRun::PreparedRun(Context& context, const ir::Graph& graph, const std::vector<ir::Values>& fetches, bool commits,
                         bool checks_numerics)
    : context_(context), graph_(graph), commits_(commits), checks_numerics_(checks_numerics) {
  for (const ir::Values& parts : fetches) {
    wanted_.insert(wanted_.end(), parts.begin(), parts.end());
    part_counts_.push_back(parts.size());
  }
  const bool looks_inside = wanted_.size() != fetches.size() || std::ranges::any_of(wanted_, [&](const Value* value) {
                              return value->block != graph.root();
                            });
  Overwrites overwrites;
  for (const ir::Parameter& parameter : graph.parameters) {
    if (!commits || parameter.latest == parameter.initial) continue;
    overwrites[wanted_.size()] = parameter.initial;
    wanted_.push_back(parameter.latest);
    updated_.push_back({&parameter});
  }

  const ir::Liveness live(graph, wanted_);
  std::ranges::copy_if(graph.inputs, std::back_inserter(given_),
                       [&](const Value* input) { return live.contains(input); });
  auto update = updated_.begin();
  for (const ir::Parameter& parameter : graph.parameters) {
    const bool is_needed = live.contains(parameter.initial);
    needs_parameter_.push_back(is_needed);
    if (update != updated_.end() && update->parameter == &parameter) {
      if (is_needed) update->argument = given_.size();
      ++update;
    }
    if (is_needed) given_.push_back(parameter.initial);
  }
  passes::Fragment fragment{.graph = &graph, .results = wanted_};
  for (ir::Op* op : graph.root()->ops) {
    if (!live.contains(op) || op->kind == ir::OpKind::kData || op->kind == ir::OpKind::kParameter) continue;
    draws_ |= op->kind == ir::OpKind::kRandomKey;
    op->kind == ir::OpKind::kRandomKey ? given_.push_back(op->output()) : fragment.ops.push_back(op);
  }
  ir::walk(*graph.root(), [&](const ir::Op& op) {
    if (op.kind != ir::OpKind::kAllReduce) return;
    rank_ = kernels::communicator().rank();
    communicates_ |= live.contains(&op) && kernels::communicator().size() > 1;
  });
  if (!context.device || looks_inside) return;
  fragment.arguments = given_;
  // An update that is written in place could not be checked before it was too late.
  if (checks_numerics || context.disabled_passes.contains("update_in_place")) overwrites.clear();
  if (communicates_) order_collectives(fragment, overwrites);
  runner_ = std::make_unique<Runner>(context, std::move(fragment), std::move(overwrites));
  if (context.stream != nullptr) memory_ = &context.stream->memory();
}

void PreparedRun::order_collectives(passes::Fragment& fragment, Overwrites& overwrites) {
  ordered_ = passes::order_collectives(fragment);
  fragment = passes::fragment_of(*ordered_, *ordered_->root());
  for (auto& [result, argument] : overwrites) {
    const auto given = std::ranges::find(given_, argument);
    if (given != given_.end()) argument = fragment.arguments[given - given_.begin()];
  }
}

bool PreparedRun::writes(const Scope& scope) const {
  if (!commits_) return false;
  if (draws_ || !updated_.empty()) return true;
  const ScopeTransaction reading(scope, false);
  const auto is_missing = [&](const ir::Parameter& parameter) { return !reading.contains(parameter.name()); };
  return graph_.initializes && std::ranges::any_of(graph_.parameters, is_missing);
}

Arrays PreparedRun::gather_arguments(const Feed& feed, ScopeTransaction& transaction) const {
  check_feed_names(graph_, feed);
  Arrays arguments;
  arguments.reserve(given_.size());
  for (const Value* value : given_) {
    if (value->op->kind == ir::OpKind::kData) arguments.push_back(fed_value(value, feed));
  }
  for (size_t i = 0; i < graph_.parameters.size(); ++i) {
    const ir::Parameter& parameter = graph_.parameters[i];
    const bool matters = needs_parameter_[i] || parameter.latest != parameter.initial;
    if (!matters && transaction.contains(parameter.name())) continue;
    if (const Array* stored = transaction.find(parameter.name(), memory_)) {
      check_stored(parameter, *stored);
      if (needs_parameter_[i]) arguments.push_back(*stored);
    } else if (graph_.initializes && parameter.initial_value != InitialValue() && (commits_ || needs_parameter_[i])) {
      Array value = initial_value(parameter, graph_.seed);
      if (memory_ != nullptr) value = memory_->upload(value);
      transaction.stage(parameter.name(), value, memory_);
      if (needs_parameter_[i]) arguments.push_back(value);
    } else if (needs_parameter_[i]) {
      ir::fail("the scope has no value for the parameter '{}', and {} never makes one up. Train or load it first.",
               parameter.name(), graph_.for_test ? "a test clone" : "an imported model");
    }
  }
  if (draws_) {
    const std::string name = random_counter_name(graph_);
    const int64_t count = draws_so_far(name, transaction);
    transaction.stage(name, Array::scalar(static_cast<int64_t>(static_cast<uint64_t>(count) + 1)));
    // An op folds in a stream that is never negative, so a rank's key is none of rank 0's.
    const int64_t key = ir::fold_key(graph_.seed, count);
    arguments.resize(given_.size(), Array::scalar(rank_ == 0 ? key : ir::fold_key(key, -rank_)));
  }
  return arguments;
}

std::vector<Fetched> PreparedRun::run(const Feed& feed, const Scope& scope) {
  // Values are never removed from a scope, so a run that has nothing to initialise now will have nothing later.
  const bool will_write = writes(scope);
  ScopeTransaction transaction(scope, will_write);
  if (context_.stream == nullptr) return run_in(transaction, feed, will_write);
  context_.stream->start();
  try {
    return run_in(transaction, feed, will_write);
  } catch (...) {
    // Nothing may still be reading the scope once the transaction lets go of it.
    context_.stream->abandon();
    throw;
  }
}

std::vector<Fetched> PreparedRun::run_in(ScopeTransaction& transaction, const Feed& feed, bool will_write) {
  Arrays arguments = gather_arguments(feed, transaction);

  Runner::Outcome outcome;
  const bool needs_them_later = checks_numerics_ || memory_ != nullptr;
  if (runner_) outcome = runner_->run(needs_them_later ? Arrays(arguments) : std::exchange(arguments, {}));
  std::vector<Fetched> results =
      runner_ ? std::vector<Fetched>(outcome.results.begin(), outcome.results.end()) : interpret(arguments);
  // This also waits for the kernels, so any failure comes before the commit.
  if (memory_ != nullptr) {
    const Arrays fetched = context_.stream->download(std::span(outcome.results).first(part_counts_.size()));
    std::ranges::copy(fetched, results.begin());
  }
  if (checks_numerics_) check_numerics(results, arguments);

  // On a device, a parameter keeps its address, which the recordings of the next run depend on.
  std::vector<std::pair<std::byte*, Array>> overwrites;
  for (size_t i = 0; i < updated_.size(); ++i) {
    const Array& value = results[part_counts_.size() + i];
    if (!value.valid()) continue;
    const ir::Parameter& parameter = *updated_[i].parameter;
    if (value.shape() != parameter.initial->type.shape) {
      ir::fail("the parameter '{}' has the shape {}, but is assigned a value of shape {}", parameter.name(),
               to_string(parameter.initial->type.shape), to_string(value.shape()));
    }
    if (memory_ != nullptr && updated_[i].argument) {
      overwrites.emplace_back(arguments[*updated_[i].argument].bytes(), value);
    } else {
      transaction.stage(parameter.name(), value, memory_);
    }
  }
  results.resize(part_counts_.size());
  if (will_write) {
    if (runner_) outcome.commit(context_);
    for (const auto& [stored, value] : overwrites) context_.stream->copy(stored, value);
    if (memory_ != nullptr) context_.stream->wait();
    transaction.commit();
  }
  return results;
}

void PreparedRun::check_numerics(const std::vector<Fetched>& results, Arrays arguments) const {
  const bool has_own = std::ranges::any_of(results, [&](const Fetched& result) { return holds_nan(context_, result); });
  // The search runs the program again, so either every rank joins in or none.
  const Array found = Array::scalar<int32_t>(has_own ? 1 : 0);
  if (communicates_) kernels::communicator().all_reduce(found);
  if (!found.item<bool>()) return;
  for (Array& argument : arguments) argument = context_.on_host(argument);
  blame_first_nan(context_, graph_, wanted_, given_, arguments);
}

std::vector<Fetched> PreparedRun::interpret(const Arrays& arguments) {
  const auto evaluator = [this](const ir::Op& op, const Arrays& operands, const ir::Attributes& attributes,
                                const ir::Integers& /*indices*/) { return evaluate(op, operands, attributes); };
  const std::vector<Record> records = Interpreter(context_, graph_, wanted_, evaluator).run(given_, arguments);
  std::vector<Fetched> results;
  for (size_t first = 0; first < records.size();) {
    const size_t count = results.size() < part_counts_.size() ? part_counts_[results.size()] : 1;
    results.push_back(assemble(context_, std::span(records).subspan(first, count), wanted_[first]));
    first += count;
  }
  return results;
}

Arrays PreparedRun::evaluate(const ir::Op& op, const Arrays& operands, const ir::Attributes& attributes) {
  const bool is_large =
      std::ranges::any_of(operands, [](const Array& array) { return array.size() >= kElementsWorthPlanning; });
  const bool is_costly = op.kind == ir::OpKind::kPermute || has(op.kind, ir::Trait::kElementwise | ir::Trait::kCostly);
  if (!context_.device || !is_large || !is_costly || !op.size_operands().empty()) {
    return kernels::reference::evaluate_all(op.kind, operands, attributes);
  }
  std::unique_ptr<Runner>& runner = single_ops_[&op];
  if (!runner)
    runner = std::make_unique<Runner>(context_, passes::Fragment{&graph_, {op.output()->op}, op.inputs, op.outputs});
  Arrays results = runner->run(operands).results;
  for (Array& result : results) result = context_.on_host(result);
  return results;
}

}  // namespace refluent::execution
