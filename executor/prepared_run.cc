#include "executor/prepared_run.h"

#include <utility>

#include "base/interruption.h"
#include "base/random.h"
#include "executor/arguments.h"
#include "executor/device_arrays.h"
#include "executor/interpreter.h"
#include "executor/nan_search.h"
#include "executor/records.h"
#include "graph/messages.h"
#include "graph/op_table.h"
#include "kernels/communicator.h"
#include "kernels/reference/reference.h"
#include "passes/order_collectives.h"
#include "passes/unsigned_types.h"
#include "program/builder.h"
#include "program/names.h"

namespace refluent::execution {
namespace {

using ir::Value;

// Below this, the reference kernel is done before a plan for one op could be made.
constexpr int64_t kElementsWorthPlanning = 2048;

constexpr size_t kRememberedShapes = 128;
constexpr size_t kCachedRunners = 4;

constexpr int kMostAttempts = 16;

// A run that would only have read the scope has found a value to convert, which it should do only once.
struct MustWrite {};

bool holds_nan(const Context& context, const Fetched& fetched) {
  return has_nan(context.on_host(fetched)) ||
         std::ranges::any_of(fetched.steps, [&](const Fetched& step) { return holds_nan(context, step); });
}

std::shared_ptr<ir::Graph> signed_clone(const Program& program) {
  std::shared_ptr<ir::Graph> clone = ir::Access::graph(program.clone());
  passes::remove_unsigned_types(*clone);
  return clone;
}

void restore_type(Fetched& fetched, DType dtype) {
  if (fetched.valid()) static_cast<Array&>(fetched) = fetched.bitcast(dtype);
  for (Fetched& step : fetched.steps) restore_type(step, dtype);
}

// A feed may lie on the device, but only the host converts types and interprets.
Feed usable_feed(const Context& context, const ir::Graph& graph, Feed feed, bool plans) {
  for (auto& [name, array] : feed) {
    const Value* input = ir::find_declared(graph, name);
    if (!plans || (input != nullptr && input->type.dtype != array.dtype())) array = context.on_host(array);
  }
  return feed;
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

PreparedRun::PreparedRun(Context& context, const Program& program, const std::vector<ir::Values>& fetches, bool commits,
                         bool checks_numerics)
    : context_(context),
      written_(*ir::Access::graph(program)),
      clone_(checks_numerics || passes::has_unsigned_types(written_) ? signed_clone(program) : nullptr),
      guards_(checks_numerics ? guard_steering(*clone_) : Guards()),
      graph_(clone_ ? *clone_ : written_),
      commits_(commits),
      checks_numerics_(checks_numerics),
      runners_(kCachedRunners),
      stacks_evenly_(kRememberedShapes) {
  for (const ir::Values& parts : fetches) {
    for (Value* part : parts) wanted_.push_back(clone_ ? &clone_->values[part->id] : part);
    part_counts_.push_back(parts.size());
  }
  for (const ir::Parameter& parameter : graph_.parameters) {
    if (!commits || parameter.latest == parameter.initial) continue;
    wanted_.push_back(parameter.latest);
    updated_.push_back({&parameter});
  }
  const ir::Liveness live(graph_, wanted_);
  choose_arguments(live);
  ir::walk(*graph_.root(), [&](const ir::Op& op) {
    if (op.kind != ir::OpKind::kAllReduce) return;
    rank_ = kernels::communicator().rank();
    communicates_ |= live.contains(&op) && kernels::communicator().size() > 1;
  });
  if (context.device) prepare_fragment(live);
}

void PreparedRun::choose_arguments(const ir::Liveness& live) {
  std::ranges::copy_if(graph_.inputs, std::back_inserter(given_),
                       [&](const Value* input) { return live.contains(input); });
  auto update = updated_.begin();
  for (const ir::Parameter& parameter : graph_.parameters) {
    const bool is_needed = live.contains(parameter.initial);
    needs_parameter_.push_back(is_needed);
    if (update != updated_.end() && update->parameter == &parameter) {
      if (is_needed) update->argument = given_.size();
      ++update;
    }
    if (is_needed) given_.push_back(parameter.initial);
  }
  for (const ir::Op* op : graph_.root()->ops) {
    if (op->kind != ir::OpKind::kRandomKey || !live.contains(op)) continue;
    draws_ = true;
    given_.push_back(op->output());
  }
}

void PreparedRun::prepare_fragment(const ir::Liveness& live) {
  passes::Fragment fragment{.graph = &graph_, .arguments = given_, .results = wanted_};
  std::ranges::copy_if(graph_.root()->ops, std::back_inserter(fragment.ops),
                       [&](const ir::Op* op) { return live.contains(op) && !has(op->kind, ir::Trait::kGiven); });
  if (std::ranges::any_of(wanted_, [&](const Value* value) { return value->block != graph_.root(); })) {
    exposed_ = passes::expose(fragment);
    // Ranks whose feeds differ in shape must not choose differently between a plan and the interpreter.
    if (exposed_.may_be_ragged && communicates_) return;
    fragment = passes::fragment_of(*exposed_.function, *exposed_.function->root());
  }
  if (communicates_) {
    ordered_ = passes::order_collectives(fragment, context_.stream == nullptr);
    fragment = passes::fragment_of(*ordered_, *ordered_->root());
  }
  // An update that is written in place could not be checked before it was too late.
  if (!checks_numerics_ && !context_.disabled_passes.contains("update_in_place")) {
    const bool shares_counters = !exposed_.may_be_ragged && !context_.disabled_passes.contains("share_counters");
    size_t result = wanted_.size() - updated_.size();
    for (const Update& update : updated_) {
      if (update.argument) overwrites_[result] = fragment.arguments[*update.argument];
      if (update.argument && shares_counters) counters_.consider(*update.parameter, fragment, *update.argument, result);
      ++result;
    }
  }
  fragment_ = std::move(fragment);
}

Runner& PreparedRun::choose_runner(const ScopeTransaction& transaction) {
  return *runners_.get(counters_.choose_leaders(transaction), [&] {
    passes::Fragment fragment = *fragment_;
    counters_.apply_to(fragment);
    return std::make_unique<Runner>(context_, std::move(fragment), overwrites_);
  });
}

// A plan cannot stack a fetch whose steps may differ in shape.
bool PreparedRun::is_planned(const Feed& feed) {
  if (!fragment_ || !exposed_.may_be_ragged) return fragment_.has_value();
  check_feed_names(graph_, feed);
  std::vector<passes::Fact> facts;
  ir::Integers shapes;
  for (const Value* value : given_) {
    ir::Type& type = facts.emplace_back(value->type).type;
    if (value->op->kind != ir::OpKind::kData) continue;
    type.shape = fed_array(value, feed).shape();
    shapes.insert(shapes.end(), type.shape.begin(), type.shape.end());
  }
  return stacks_evenly_.get(shapes, [&] { return passes::stacks_evenly(*exposed_.function, facts); });
}

bool PreparedRun::writes(const Scope& scope) const {
  if (!commits_) return false;
  if (updates_scope()) return true;
  const ScopeTransaction reading(scope, false);
  const auto is_missing = [&](const ir::Parameter& parameter) { return !reading.contains(parameter.name()); };
  return graph_.initializes && std::ranges::any_of(graph_.parameters, is_missing);
}

Arrays PreparedRun::gather_arguments(const Feed& feed, ScopeTransaction& transaction, kernels::Memory* memory) const {
  check_feed_names(graph_, feed);
  const int64_t seed = context_.options->seed.value_or(graph_.seed);
  Arrays arguments;
  arguments.reserve(given_.size());
  for (const Value* value : given_) {
    if (value->op->kind == ir::OpKind::kData) {
      Array fed = fed_value(&written_.values[value->id], feed);
      arguments.push_back(fed.dtype() == value->type.dtype ? std::move(fed) : fed.bitcast(value->type.dtype));
    }
  }
  for (size_t i = 0; i < graph_.parameters.size(); ++i) {
    const ir::Parameter& parameter = graph_.parameters[i];
    const bool matters = needs_parameter_[i] || parameter.latest != parameter.initial;
    if (!matters && transaction.contains(parameter.name())) continue;
    if (const auto leader = needs_parameter_[i] ? counters_.leader_of(arguments.size()) : std::nullopt) {
      arguments.push_back(arguments[*leader]);
      continue;
    }
    const int64_t names = needs_parameter_[i] ? counters_.names_of(arguments.size()) : 1;
    if (const Array* stored = transaction.find(parameter.name(), memory, names)) {
      Array converted;
      if (differs_only_in_storage(parameter, *stored)) {
        if (commits_ && !transaction.writes()) throw MustWrite();
        converted = in_storage_of(parameter, memory != nullptr ? memory->download(*stored) : *stored);
        if (memory != nullptr) converted = memory->upload(converted);
        transaction.stage(parameter.name(), converted, memory);
        stored = &converted;
      }
      check_stored(parameter, *stored);
      if (needs_parameter_[i]) arguments.push_back(*stored);
    } else if (graph_.initializes && parameter.initial_value != InitialValue() && (commits_ || needs_parameter_[i])) {
      Array value = initial_value(parameter, seed);
      if (memory != nullptr) value = memory->upload(value);
      transaction.stage(parameter.name(), value, memory);
      if (needs_parameter_[i]) arguments.push_back(value);
    } else if (needs_parameter_[i]) {
      ir::fail("the scope has no value for the parameter '{}', and {} never makes one up. Train or load it first.",
               parameter.name(), graph_.for_test ? "a test clone" : "an imported model");
    }
  }
  counters_.stage_aliases(transaction);
  return arguments;
}

int64_t PreparedRun::random_key(int64_t count) const {
  const int64_t key = ir::fold_key(context_.options->seed.value_or(graph_.seed), count);
  // An op folds in a stream that is never negative, so a rank's key is none of rank 0's.
  return rank_ == 0 ? key : ir::fold_key(key, -rank_);
}

void PreparedRun::add_random_keys(Arrays& arguments, ScopeTransaction& transaction) const {
  const std::string name = random_counter_name(graph_);
  const int64_t count = draws_so_far(name, transaction);
  transaction.stage(name, Array::scalar(next_draw(count)));
  arguments.resize(given_.size(), Array::scalar(random_key(count)));
}

std::optional<PreparedRun::SolePlan> PreparedRun::sole_plan(const Feed& feed, ScopeTransaction& transaction) {
  if (!fragment_ || context_.stream != nullptr || exposed_.function || communicates_ || checks_numerics_) return {};
  Runner& runner = choose_runner(transaction);
  SolePlan sole{};
  try {
    sole.arguments = gather_arguments(feed, transaction, nullptr);
  } catch (const MustWrite&) {
    return {};
  }
  const std::string counter = random_counter_name(graph_);
  if (draws_) {
    if (draws_so_far(counter, transaction) == 0 && !transaction.contains(counter))
      transaction.stage(counter, Array::scalar(int64_t{0}));
    sole.arguments.resize(given_.size(), Array::scalar(int64_t{0}));
    sole.key = sole.arguments.back().values<int64_t>().data();
  }
  for (size_t i = 0; i < given_.size(); ++i) {
    if (!runner.decides_sizes(i)) continue;
    if (given_[i]->op->kind == ir::OpKind::kRandomKey) return {};
    sole.deciders.push_back(sole.arguments[i]);
  }
  sole.plan = runner.sole_plan(sole.arguments);
  if (sole.plan == nullptr) return {};

  transaction.commit();
  if (draws_) sole.draws = transaction.find(counter)->values<int64_t>().data();
  for (const Update& update : updated_) {
    const Plan::Result& result = sole.plan->results[part_counts_.size() + sole.updated.size()];
    const Stored* stored = transaction.peek(update.parameter->name());
    if (stored == nullptr || result.stack >= 0 || result.type != ir::type_of(stored->host)) return {};
    sole.updated.push_back(stored->host);
  }
  return sole;
}

std::vector<Fetched> PreparedRun::run(const Feed& feed, const Scope& scope, const Inspector& inspect) {
  // Values are never removed from a scope, so a run that has nothing to initialise now will have nothing later.
  bool will_write = writes(scope);
  for (int attempt = 1;; ++attempt) {
    try {
      return try_run(feed, scope, will_write, inspect);
    } catch (const MustWrite&) {
      will_write = true;
    } catch (const ScopeTransaction::Overtaken&) {
      if (communicates_) {
        ir::fail("a signal's handler changed the scope during a run, which cannot begin again without the other ranks");
      }
      if (attempt >= kMostAttempts) {
        ir::fail("a signal's handler changed the scope during each of {} attempts at a run. Change it between runs.",
                 kMostAttempts);
      }
    }
  }
}

std::vector<Fetched> PreparedRun::try_run(const Feed& feed, const Scope& scope, bool will_write,
                                          const Inspector& inspect) {
  ScopeTransaction transaction(scope, will_write);
  if (context_.stream != nullptr) context_.stream->start();
  context_.transaction = &transaction;
  try {
    std::vector<Fetched> results = run_in(transaction, feed, will_write, inspect);
    context_.transaction = nullptr;
    return results;
  } catch (...) {
    context_.transaction = nullptr;
    // Nothing may still be reading the scope once the transaction lets go of it.
    if (context_.stream != nullptr) context_.stream->abandon();
    throw;
  }
}

std::vector<Fetched> PreparedRun::run_in(ScopeTransaction& transaction, const Feed& feed, bool will_write,
                                         const Inspector& inspect) {
  const bool plans = is_planned(feed);
  Runner* const runner = plans ? &choose_runner(transaction) : nullptr;
  // Where the run wants the parameters, if not on the host.
  kernels::Memory* memory = plans && context_.stream != nullptr ? &context_.stream->memory() : nullptr;
  Arrays arguments = context_.stream == nullptr
                         ? gather_arguments(feed, transaction, memory)
                         : gather_arguments(usable_feed(context_, written_, feed, plans), transaction, memory);
  if (draws_) add_random_keys(arguments, transaction);

  Runner::Outcome outcome;
  const bool needs_them_later = checks_numerics_ || memory != nullptr;
  std::vector<Fetched> results;
  try {
    if (plans) outcome = runner->run(needs_them_later ? Arrays(arguments) : std::exchange(arguments, {}));
    results = plans ? collect(std::move(outcome.results)) : interpret(arguments);
  } catch (const Error& error) {
    transaction.require_current();
    // The other ranks are in the midst of their runs, and cannot join a search.
    if (error.kind() != ErrorKind::kCheck || !guards_.contains(error.source().get()) || communicates_) throw;
    if (context_.stream != nullptr) context_.stream->abandon();
    blame_nan(arguments);
  }
  if (checks_numerics_) check_numerics(results, arguments);
  // The last chance to leave the scope as it was. Ranks that have got this far must all commit.
  if (will_write && !communicates_) ir::Interruption::poll_now();
  transaction.require_current();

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
    if (memory != nullptr && updated_[i].argument) {
      overwrites.emplace_back(arguments[*updated_[i].argument].bytes(), value);
    } else {
      transaction.stage(parameter.name(), value, memory);
    }
  }
  results.resize(part_counts_.size());
  for (size_t i = 0, first = 0; clone_ && i < results.size(); first += part_counts_[i++]) {
    restore_type(results[i], written_.values[wanted_[first]->id].type.dtype);
  }
  if (inspect) inspect(results);
  if (will_write) {
    if (plans) outcome.commit(context_);
    for (const auto& [stored, value] : overwrites) context_.stream->copy(stored, value);
    if (memory != nullptr) context_.stream->wait();
    transaction.commit();
  }
  return results;
}

// The fetches, as a rule on the host, and then the updates.
std::vector<Fetched> PreparedRun::collect(Arrays results) const {
  const size_t parts = wanted_.size() - updated_.size();
  // This also waits for the kernels, so any failure comes before the commit.
  if (context_.stream != nullptr) {
    const bool stay =
        ResultsOnDevice::are_wanted(*context_.options) && !exposed_.function && parts == part_counts_.size();
    std::ranges::move(context_.stream->download(std::span(results).first(stay ? 0 : parts)), results.begin());
  }
  std::vector<Fetched> collected;
  collected.reserve(part_counts_.size() + updated_.size());
  size_t next = 0;
  for (const size_t count : part_counts_) {
    const Value* first_part = wanted_[next];
    if (count == 1 && first_part->block == graph_.root()) {
      collected.emplace_back(std::move(results[next++]));
      continue;
    }
    std::vector<StackedRecord> records(count);
    for (StackedRecord& record : records) {
      for (const std::optional<size_t> flags : exposed_.function ? exposed_.presence[next] : passes::Presence(1)) {
        record.presence.push_back(flags ? context_.on_host(results[*flags]) : Array());
      }
      record.array = std::move(results[next++]);
    }
    collected.push_back(assemble(context_, records, first_part));
  }
  while (next < wanted_.size()) collected.emplace_back(std::move(results[next++]));
  return collected;
}

void PreparedRun::check_numerics(const std::vector<Fetched>& results, const Arrays& arguments) const {
  bool has_own = std::ranges::any_of(results, [&](const Fetched& result) { return holds_nan(context_, result); });
  for (size_t i = 0; i < given_.size() && given_[i]->op->kind == ir::OpKind::kData; ++i) {
    has_own = has_own || has_nan(context_.on_host(arguments[i]));
  }
  // The search runs the program again, so either every rank joins in or none.
  const Array found = Array::scalar<int32_t>(has_own ? 1 : 0);
  if (communicates_) kernels::communicator().all_reduce(found);
  if (found.item<bool>()) blame_nan(arguments);
}

void PreparedRun::blame_nan(Arrays arguments) const {
  for (Array& argument : arguments) argument = context_.on_host(argument);
  blame_first_nan(context_, graph_, guards_, wanted_, given_, arguments);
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
