#include "executor/runner.h"

#include <ranges>

#include "executor/dynamic_loop.h"
#include "executor/split.h"
#include "lowering/plannable.h"
#include "passes/pipeline.h"

namespace refluent::execution {
namespace {

using ir::Op;
using ir::Value;
using ir::Values;

constexpr size_t kCachedShapes = 128;
constexpr size_t kCachedPatterns = 16;
constexpr size_t kGenericsForPattern = 16;

}  // namespace

struct Runner::Stage {
  struct Driven {
    const Op* op;
    std::vector<std::unique_ptr<Runner>> blocks;
  };

  // Runs the branches and loops, and gives the arguments of the rest.
  Arrays continue_from(Context& context, const Arrays& arguments, const Arrays& planned) const {
    std::unordered_map<const Value*, Array> arrays;
    const auto define = [&](const Values& values, const Arrays& contents) {
      for (size_t i = 0; i < values.size(); ++i) arrays[values[i]] = contents[i];
    };
    const auto look_up = [&](const Values& values) {
      Arrays found;
      for (const Value* value : values) found.push_back(arrays.at(value));
      return found;
    };
    define(function->root()->arguments, arguments);
    define(plan_results, planned);
    for (const Driven& control : driven) {
      const Op& op = *control.op;
      const Arrays inputs = look_up(op.inputs);
      const Arrays captures = look_up(op.captures);
      const auto body = [&](Arrays given) {
        given.insert(given.end(), captures.begin(), captures.end());
        return control.blocks[0]->run(std::move(given)).results;
      };
      define(op.outputs, op.kind == ir::OpKind::kCond
                             ? control.blocks[context.on_host(inputs[0]).item<bool>() ? 0 : 1]->run(captures).results
                             : run_dynamic_loop(context, *function, op, inputs, captures,
                                                std::vector(op.outputs.size(), true), body));
    }
    if (first_half)
      define(first_half->fragment_.results, first_half->run(look_up(first_half->fragment_.arguments)).results);
    return look_up(rest->fragment_.arguments);
  }

  passes::Function function;  // Kept only if there is a rest, whose ops it owns.
  Plan plan;
  Values plan_results;
  std::vector<Driven> driven;
  std::unique_ptr<Runner> first_half;
  std::unique_ptr<Runner> rest;
};

Runner::Runner(Context& context, passes::Fragment fragment, Overwrites overwrites, size_t varying)
    : context_(context),
      fragment_(std::move(fragment)),
      overwrites_(std::move(overwrites)),
      stages_(kCachedShapes),
      generics_(kCachedPatterns) {
  const auto deciders = passes::size_deciders(fragment_);
  for (const Value* argument : fragment_.arguments) {
    decides_sizes_.push_back(decides_sizes_.size() >= varying && deciders.contains(argument));
  }
}

Runner::~Runner() = default;

Runner::Outcome Runner::run(Arrays arguments) {
  for (Runner* runner = this;;) {
    Stage& stage = runner->stage_for(arguments);
    if (context_.stream != nullptr) {
      for (Array& argument : arguments) argument = context_.on_device(argument);
    }
    Arrays results = run_plan(context_, stage.plan, arguments);
    if (!stage.rest) return {std::move(results), &stage.plan, std::move(arguments)};
    arguments = stage.continue_from(context_, arguments, results);
    runner = stage.rest.get();
  }
}

Plan* Runner::sole_plan(const Arrays& arguments) {
  Stage& stage = stage_for(arguments);
  return stage.rest ? nullptr : &stage.plan;
}

Runner::Stage& Runner::stage_for(const Arrays& arguments) {
  key_.clear();
  for (size_t i = 0; i < arguments.size(); ++i) {
    key_.insert(key_.end(), arguments[i].shape().begin(), arguments[i].shape().end());
    if (!decides_sizes_[i]) continue;
    const Array numbers = context_.on_host(arguments[i]).astype(DType::kInt64);
    std::ranges::copy(numbers.values<int64_t>(), std::back_inserter(key_));
  }
  return *stages_.get(key_, [&] { return compile(arguments); });
}

std::vector<passes::Fact> Runner::facts_of(const Arrays& arguments) const {
  std::vector<passes::Fact> facts;
  for (size_t i = 0; i < arguments.size(); ++i) {
    facts.push_back({ir::type_of(arguments[i]), decides_sizes_[i] ? context_.on_host(arguments[i]).copy() : Array()});
  }
  return facts;
}

// Each size that the fragment leaves open becomes a symbol, unless it is below 2. Equal ones become the same symbol.
std::optional<Plan> Runner::bind_generic(std::vector<passes::Fact> facts) {
  if (context_.disabled_passes.contains("symbolic_sizes")) return std::nullopt;
  const auto symbols = std::make_shared<ir::Symbols>();
  ir::Integers inputs;
  std::map<int64_t, int64_t> by_size;
  const auto open = [&](int64_t size) {
    if (size < 2) return size;
    const auto [entry, is_new] = by_size.try_emplace(size);
    if (is_new) entry->second = symbols->add_input(inputs.emplace_back(size));
    return entry->second;
  };
  ir::Integers pattern;
  for (size_t i = 0; i < facts.size(); ++i) {
    passes::Fact& fact = facts[i];
    for (int axis = 0; axis < fact.type.rank(); ++axis) {
      int64_t& size = fact.type.shape[axis];
      if (fragment_.arguments[i]->type.shape[axis] == kUnknown && !fact.value.valid()) size = open(size);
      pattern.push_back(size);
    }
    if (!fact.value.valid()) continue;
    const Array numbers = fact.value.astype(DType::kInt64);
    if (std::ranges::any_of(numbers.values<int64_t>(), [](int64_t n) { return n < ir::Symbols::kLeastNumber; }))
      return {};
    if (fact.type.rank() == 0 && numbers.item<int64_t>() >= 2) {
      pattern.push_back(fact.symbol.emplace(open(std::exchange(fact.value, {}).item<int64_t>())));
    } else {
      std::ranges::copy(numbers.values<int64_t>(), std::back_inserter(pattern));
    }
  }
  if (inputs.empty()) return std::nullopt;

  std::list<GenericPlan>& generics = generics_.get(pattern, [] { return std::list<GenericPlan>(); });
  for (auto generic = generics.begin(); generic != generics.end(); ++generic) {
    const std::optional<ir::Symbols::Binding> numbers = generic->match(inputs);
    if (!numbers) continue;
    generics.splice(generics.begin(), generics, generic);
    return generic->bind(context_, inputs, *numbers);
  }
  if (generics.size() == kGenericsForPattern) generics.pop_back();
  GenericPlan& generic = generics.emplace_front(context_, fragment_, facts, symbols, overwrites_);
  return generic.bind(context_, inputs, generic.match(inputs).value());
}

std::unique_ptr<Runner::Stage> Runner::compile(const Arrays& arguments) {
  const std::vector<passes::Fact> facts = facts_of(arguments);
  auto stage = std::make_unique<Stage>();
  if (std::optional<Plan> plan = bind_generic(facts)) {
    stage->plan = std::move(*plan);
    return stage;
  }
  passes::Function function = passes::optimize(fragment_, facts, context_.disabled_passes, context_.device.get());
  const ir::Block& root = *function->root();
  const Overwrites overwrites = overwrites_in(*function, fragment_, overwrites_);
  if (std::ranges::all_of(root.ops, [](const Op* op) { return is_plannable(*op); })) {
    stage->plan =
        lower(*context_.compiled, make_schedule(passes::fragment_of(*function, root), overwrites, context_.fuses()));
    return stage;
  }

  const Split split(*function);
  Values later = inputs_of(split.rest, root.results);
  stage->rest =
      std::make_unique<Runner>(context_, passes::Fragment{function.get(), split.rest, later, root.results}, overwrites);
  if (!split.first_half.empty()) {
    passes::Fragment half{function.get(), split.first_half, inputs_of(split.first_half, {})};
    const Values earlier = inputs_of(split.first_half, later);
    const std::unordered_set<const Value*> is_earlier(earlier.begin(), earlier.end());
    std::ranges::copy_if(later, std::back_inserter(half.results),
                         [&](const Value* value) { return !is_earlier.contains(value); });
    stage->first_half = std::make_unique<Runner>(context_, std::move(half));
    later = earlier;
  }
  for (const Op* op : split.driven) {
    Stage::Driven& control = stage->driven.emplace_back(op);
    for (const ir::Block* block : op->blocks) {
      control.blocks.push_back(std::make_unique<Runner>(context_, passes::fragment_of(*function, *block), Overwrites(),
                                                        block->arguments.size()));
    }
  }
  stage->plan_results = inputs_of(split.driven, later);
  std::erase_if(stage->plan_results, [](const Value* value) { return value->op == nullptr; });
  const passes::Fragment planned{function.get(), split.planned, root.arguments, stage->plan_results};
  stage->plan = lower(*context_.compiled, make_schedule(planned, {}, context_.fuses()));
  stage->function = std::move(function);
  return stage;
}

}  // namespace refluent::execution
